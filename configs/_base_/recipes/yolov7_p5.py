# YOLOv7's recipe with hyp.scratch.p5.yaml, its train.py's default. MHLDet's paper fits this too.
_base_ = "yolov7.py"

loss_weights = dict(cls_weight=0.3, obj_weight=0.7)
default_hooks = dict(param_scheduler=dict(final_factor=0.1))
augmentation = dict(scale=(0.1, 2.0), translate=0.2, mixup=0.15)
