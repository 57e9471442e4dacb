# The recipe of MHLDet+ and SCM-YOLO+. docs/plus.md has what each choice gave.
_base_ = "yolo_sgd.py"

train_cfg = dict(ema=dict(_delete_=True, window=0.05))
optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="ConvMuon", lr=0.01, weight_decay=0.01),
    clip_grad=dict(max_norm=10.0),
)
default_hooks = dict(param_scheduler=dict(warmup_momentum=None, warmup_bias_lr=None))
augmentation = dict(
    mosaic9=0.2,
    aim=0.75,
    mixup=0.05,
    mixup_beta=8.0,
    scale=(0.8, 1.4),
    flip_vertical=0.5,
    transpose=0.5,
)
