# YOLOv7's recipe with hyp.scratch.tiny.yaml. The optimiser is also the one in MHLDet's paper.
_base_ = "yolo_accumulating.py"

optim_wrapper = dict(ramp="yolov7")
default_hooks = dict(param_scheduler=dict(shape="cosine", least_warmup_steps=1000))
augmentation = dict(mosaic9=0.2, scale=(0.5, 1.6), mixup=0.05, mixup_beta=8.0)
