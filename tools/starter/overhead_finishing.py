# `overhead`'s second stage, from the weights of overhead_sources.py. Those take rows of skylights
# for buses, so a tenth of these samples have decoys.
_base_ = "overhead_sources.py"

data = dict(
    root=[*_base_.data.root, "decoys_research"],
    sources=dict(
        decoys_research=dict(
            weight=0.6, scale=(0.5, 1.7), absent=_base_.data.sources.depots_research.absent
        )
    ),
)
optim_wrapper = dict(optimizer=dict(lr=0.002))
default_hooks = dict(param_scheduler=dict(warmup_epochs=0.1))
train_cfg = dict(max_epochs=4)
