# `own_data`, for a starter whose network is that of _base_/models/mhldet_top_down.py.
_base_ = "own_data.py"

model = dict(
    backbone=dict(simam=False, vnfe_simam=False),
    neck=dict(type="TopDownNeck"),
    bbox_head=dict(head_module=dict(in_channels=[48], featmap_strides=[4])),
)
