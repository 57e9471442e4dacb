# YOLOv6-S's recipe: YOLOv5's with a cosine schedule, and no mosaic for the last 15 of 300 epochs.
_base_ = "yolov5.py"

default_hooks = dict(param_scheduler=dict(shape="cosine"))
augmentation = dict(mosaic_until=0.95)
