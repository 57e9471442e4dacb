# `overhead-open`'s second stage, from the weights of overhead_open.py. See overhead_finishing.py.
_base_ = "overhead_open.py"

data = dict(
    root=[*_base_.data.root, "decoys_open"],
    sources=dict(
        decoys_open=dict(
            weight=0.6, scale=(0.5, 1.7), absent=_base_.data.sources.depots_open.absent
        )
    ),
)
optim_wrapper = dict(optimizer=dict(lr=0.002))
default_hooks = dict(param_scheduler=dict(warmup_epochs=0.1))
train_cfg = dict(max_epochs=6)
