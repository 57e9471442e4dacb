# SPD-Conv's code, an earlier YOLOv5 with a cosine schedule and no clipping. Its settings file is
# not in its repository, so the values are YOLOv5-S's.
_base_ = "yolo_accumulating.py"

default_hooks = dict(param_scheduler=dict(shape="cosine", least_warmup_steps=1000))
