# `overhead-open`, from that of format 3.
_base_ = "recipe.py"

# Classes that a source does not label because it shows none, or very few.
rare = ["wind turbine"]
traffic = ["vehicle", "large vehicle"]
sources = dict(
    estonia=dict(weight=9.7, scale=(0.25, 3.4), absent=rare),
    streets=dict(weight=2, scale=(0.5, 3.4), absent=["aircraft", "boat", *rare]),
    marinas=dict(weight=7.8, scale=(0.35, 2.4), absent=["aircraft", *rare]),
    ucmerced=dict(weight=3.2, scale=(0.25, 2), absent=["boat", *rare]),
    pasted_open=dict(weight=0.83, scale=(0.4, 3), absent=["aircraft", "large vehicle", *rare]),
    depots_open=dict(weight=1.5, scale=(0.3, 2), absent=["aircraft", "boat", *rare]),
    decoys_open=dict(weight=1.6, scale=(0.5, 1.7), absent=["aircraft", "boat", *rare]),
    clutter=dict(weight=1, scale=(0.5, 1.7), absent=["aircraft", "boat", "large vehicle", *rare]),
    factories=dict(weight=0.6, scale=(0.35, 2), absent=["aircraft", "boat", *rare]),
    aerial_maritime=dict(weight=2.5, scale=(0.3, 1.7), absent=["aircraft", *rare]),
    sen2ships=dict(weight=1.5, scale=(1, 3), absent=["aircraft", *traffic]),
    naip_urban_trees=dict(weight=0.6, scale=(1.2, 3), absent=["aircraft", "boat", *rare]),
    neon_crowns=dict(weight=3, scale=(0.3, 1.4), absent=["aircraft", "boat", *traffic, *rare]),
    naip_turbines=dict(weight=0.84, scale=(0.5, 2), absent=["aircraft", "boat", *traffic]),
)
# A run can resume only from the end of an epoch, so each is a fifth of these weights.
sources = {name: own | dict(weight=own["weight"] / 5) for name, own in sources.items()}
data = dict(root=list(sources), sources=sources)
del sources, rare, traffic
train_cfg = dict(max_epochs=36)
