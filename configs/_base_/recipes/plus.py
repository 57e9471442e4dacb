# The recipe of MHLDet+ and SCM-YOLO+. docs/plus.md has what each choice gave.
_base_ = "yolov7.py"

train_cfg = dict(ema=dict(_delete_=True, window=0.05))
optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="ConvMuon", lr=0.01, weight_decay=0.01),
    clip_grad=dict(max_norm=10.0),
)
default_hooks = dict(
    param_scheduler=dict(shape="linear", warmup_momentum=None, warmup_bias_lr=None)
)
augmentation = dict(scale=(0.8, 1.4), aim=0.75, flip_vertical=0.5, transpose=0.5)
