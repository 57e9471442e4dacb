# `overhead`, from that of format 3. An epoch has about 5,700 samples. It takes a core 8 minutes
# in bfloat16, and 24 with AVX2 alone.
_base_ = "recipe.py"

# Classes that a source does not label because it shows none, or very few.
turbines, tanks, pools = ["wind turbine"], ["storage tank"], ["swimming pool"]
rare = turbines + tanks + pools
craft = ["aircraft", "boat"]
traffic = ["vehicle", "large vehicle"]
sources = dict(
    simd=dict(weight=3, scale=(0.2, 2), absent=turbines),
    simd_harbours=dict(weight=9, scale=(0.35, 1.4), absent=turbines),
    estonia=dict(weight=6.4, scale=(0.25, 3.4), absent=rare),
    streets=dict(weight=1.3, scale=(0.5, 3.4), absent=craft + turbines),
    cats_drone_cars=dict(weight=0.87, scale=(0.3, 1.7), absent=craft + rare),
    depots_open=dict(weight=0.23, scale=(0.3, 2), absent=craft + rare),
    depots_research=dict(weight=1, scale=(0.3, 2), absent=craft + rare),
    decoys_research=dict(weight=1.6, scale=(0.5, 1.7), absent=craft + rare),
    clutter=dict(weight=1.5, scale=(0.5, 1.7), absent=["large vehicle", *craft, *rare]),
    factories=dict(weight=0.8, scale=(0.35, 2), absent=craft + rare),
    hrplanes=dict(weight=0.37, scale=(0.4, 3.2), absent=["boat", *turbines, *pools]),
    aerial_airport=dict(weight=0.47, scale=(0.7, 2.8), absent=turbines),
    ucmerced=dict(weight=1.9, scale=(0.25, 2), absent=["boat", *turbines]),
    ge_ships=dict(weight=0.82, scale=(0.3, 1.7), absent=["aircraft", *turbines]),
    ships_aerial=dict(weight=0.16, scale=(0.9, 2.5), absent=["aircraft", *pools]),
    ship_chips=dict(weight=0.69, scale=(0.6, 3), absent=["aircraft", *traffic, *rare]),
    planet_ships=dict(weight=1, scale=(0.6, 3.4), absent=["aircraft", *traffic, *pools]),
    sen2ships=dict(weight=0.7, scale=(1, 3), absent=["aircraft", *traffic, *pools]),
    marinas=dict(weight=6.7, scale=(0.35, 2.4), absent=["aircraft", *rare]),
    aerial_maritime=dict(weight=1.2, scale=(0.3, 1.7), absent=["aircraft", *rare]),
    pasted_open=dict(weight=0.29, scale=(0.4, 3), absent=["aircraft", "large vehicle", *rare]),
    pasted_research=dict(weight=0.86, scale=(0.5, 3), absent=["aircraft", "large vehicle", *rare]),
    naip_urban_trees=dict(weight=0.6, scale=(1.2, 3), absent=craft + turbines + tanks),
    neon_crowns=dict(weight=3, scale=(0.3, 1.4), absent=traffic + craft + rare),
    false_colour_palms=dict(weight=3, scale=(0.35, 1.4), absent=craft + rare),
    airbus_tanks=dict(weight=0.3, scale=(0.7, 3.4), absent=["aircraft", *turbines, *pools]),
    cannes_pools=dict(weight=0.8, scale=(0.35, 1.4), absent=["aircraft", *turbines, *tanks]),
    naip_turbines=dict(weight=0.65, scale=(0.5, 2), absent=traffic + craft + pools),
    cafo=dict(weight=0.76, scale=(0.5, 2), absent=craft + turbines),
    oam_buildings=dict(weight=1, scale=(0.5, 2), absent=craft + turbines),
    zebra_crossings=dict(weight=0.55, scale=(0.7, 2), absent=craft + turbines + tanks),
    drone_solar=dict(weight=1.2, scale=(0.5, 1.4), absent=craft + turbines + tanks),
)
# A run can resume only from the end of an epoch, so each is a fifth of these weights.
sources = {name: own | dict(weight=own["weight"] / 5) for name, own in sources.items()}
data = dict(root=list(sources), sources=sources)
del sources, turbines, tanks, pools, rare, craft, traffic
model = dict(kinds_weight=0.15)
train_cfg = dict(max_epochs=62)
