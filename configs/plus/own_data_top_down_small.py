# `own_data_small`, for a starter whose network is that of _base_/models/mhldet_top_down.py.
_base_ = "own_data_small.py"

model = dict(
    backbone=dict(simam=False, vnfe_simam=False),
    neck=dict(type="QuickTopDownNeck"),
    bbox_head=dict(head_module=dict(in_channels=[48])),
)
