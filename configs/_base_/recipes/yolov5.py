# YOLOv5-S's recipe, at v7.0.
_base_ = "yolo_accumulating.py"

optim_wrapper = dict(clip_grad=dict(max_norm=10.0))
