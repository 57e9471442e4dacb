_base_ = "yolov6_s.py"

optim_wrapper = dict(optimizer=dict(lr=0.02))
