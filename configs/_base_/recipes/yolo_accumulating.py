# What YOLOv5 to YOLOv10 share: steps of 64 images, and BatchNorm statistics from the EMA.
_base_ = "yolo_sgd.py"

train_cfg = dict(batch_norm="averaged")
optim_wrapper = dict(nominal_batch=64, ramp="yolov5", least_steps=4000)
