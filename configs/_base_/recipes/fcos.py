# mmdet's 36-epoch schedule with FCOS's optimiser settings.
_base_ = "mmdet_3x.py"

optim_wrapper = dict(
    paramwise_cfg=dict(bias_lr_mult=2.0, bias_decay_mult=0.0), clip_grad=dict(max_norm=35)
)
