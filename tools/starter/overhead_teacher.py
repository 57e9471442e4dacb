# The model that labels images for both starters, from scratch and on open data alone.
_base_ = "recipe.py"

sources = dict(
    estonia=dict(weight=13, scale=(0.22, 3)),
    ucmerced=dict(weight=4.1, scale=(0.25, 2), absent=["boat"]),
    pasted_open=dict(weight=2.8, scale=(0.3, 2), absent=["aircraft"]),
    aerial_maritime=dict(weight=3.6, scale=(0.25, 1.4), absent=["aircraft"]),
    naip_urban_trees=dict(weight=0.62, scale=(1.2, 3), absent=["aircraft", "boat"]),
    naip_turbines=dict(weight=1.1, scale=(0.5, 2), absent=["vehicle", "aircraft", "boat"]),
)
data = dict(root=list(sources), sources=sources)
del sources
train_dataloader = dict(batch_size=32)
train_cfg = dict(max_epochs=8)
