# `overhead-open`, from overhead_teacher.py's weights. An epoch has about 10,000 samples.
_base_ = "recipe.py"

sources = dict(
    estonia=dict(weight=9.7, scale=(0.25, 3.4)),
    streets=dict(weight=2, scale=(0.5, 3.4), absent=["aircraft", "boat"]),
    marinas=dict(weight=7.8, scale=(0.35, 2.4), absent=["aircraft"]),
    ucmerced=dict(weight=3.2, scale=(0.25, 2), absent=["boat"]),
    pasted_open=dict(weight=0.83, scale=(0.4, 3), absent=["aircraft"]),
    aerial_maritime=dict(weight=2.5, scale=(0.3, 1.7), absent=["aircraft"]),
    naip_urban_trees=dict(weight=0.45, scale=(1.2, 3), absent=["aircraft", "boat"]),
    naip_turbines=dict(weight=0.84, scale=(0.5, 2), absent=["vehicle", "aircraft", "boat"]),
)
data = dict(root=list(sources), sources=sources)
del sources
train_dataloader = dict(batch_size=32)
train_cfg = dict(max_epochs=16)
