_base_ = "head.py"

optim_wrapper = dict(optimizer=dict(_delete_=True, type="AdamW", lr=2e-3, weight_decay=0.05))
default_hooks = dict(
    param_scheduler=dict(shape="linear", warmup_momentum=None, warmup_bias_lr=None)
)
