_base_ = "yolov6_s.py"

default_hooks = dict(param_scheduler=dict(final_factor=0.02))
