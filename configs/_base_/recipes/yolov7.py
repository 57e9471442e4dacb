# YOLOv7-tiny's schedule and augmentation. The optimiser is also the one in MHLDet's paper.
_base_ = "yolov5.py"

default_hooks = dict(param_scheduler=dict(shape="cosine"))
augmentation = dict(mosaic9=0.2, scale=(0.5, 1.6), mixup=0.05, mixup_beta=8.0)
