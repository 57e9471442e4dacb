# The last stage of `overhead`. An epoch has about 20,000 samples.
_base_ = "recipe.py"

sources = dict(
    simd=dict(weight=3.4, scale=(0.2, 1.6)),
    simd_harbours=dict(weight=9, scale=(0.35, 1.4)),
    estonia=dict(weight=6.4, scale=(0.25, 3.4)),
    streets=dict(weight=1.3, scale=(0.5, 3.4), absent=["aircraft", "boat"]),
    cats_drone_cars=dict(weight=0.87, scale=(0.3, 1.7), absent=["aircraft", "boat"]),
    hrplanes=dict(weight=0.37, scale=(0.4, 3.2), absent=["boat"]),
    aerial_airport=dict(weight=0.47, scale=(0.7, 2.8)),
    ucmerced=dict(weight=1.9, scale=(0.25, 2), absent=["boat"]),
    ge_ships=dict(weight=0.82, scale=(0.3, 1.7), absent=["aircraft"]),
    ships_aerial=dict(weight=0.16, scale=(0.9, 2.5), absent=["aircraft"]),
    ship_chips=dict(weight=0.69, scale=(0.6, 3), absent=["vehicle", "aircraft"]),
    planet_ships=dict(weight=1, scale=(0.6, 3.4), absent=["vehicle", "aircraft"]),
    marinas=dict(weight=6.7, scale=(0.35, 2.4), absent=["aircraft"]),
    aerial_maritime=dict(weight=1.2, scale=(0.3, 1.7), absent=["aircraft"]),
    pasted_open=dict(weight=0.29, scale=(0.4, 3), absent=["aircraft"]),
    pasted_research=dict(weight=0.86, scale=(0.5, 3), absent=["aircraft"]),
    naip_urban_trees=dict(weight=0.47, scale=(1.2, 3), absent=["aircraft", "boat"]),
    naip_turbines=dict(weight=0.65, scale=(0.5, 2), absent=["vehicle", "aircraft", "boat"]),
    cafo=dict(weight=0.76, scale=(0.5, 2), absent=["aircraft", "boat"]),
    zebra_crossings=dict(weight=0.55, scale=(0.7, 2), absent=["aircraft", "boat"]),
    drone_solar=dict(weight=1.2, scale=(0.5, 1.4), absent=["aircraft", "boat"]),
)
data = dict(root=list(sources), sources=sources)
del sources
model = dict(kinds_weight=0.15)
train_dataloader = dict(batch_size=64)
train_cfg = dict(max_epochs=16)
