# YOLOv6-S's recipe: a cosine schedule, no clipping, and no mosaic for the last 15 of 300 epochs.
_base_ = "yolo_accumulating.py"

default_hooks = dict(param_scheduler=dict(shape="cosine", least_warmup_steps=1000))
augmentation = dict(mosaic_until=0.95)
