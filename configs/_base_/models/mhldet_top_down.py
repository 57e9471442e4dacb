# MHLDet+ less the work that does not help a starter. With no SimAM, whose statistics span the whole
# input, the same ground has the same features in any tile.
_base_ = "mhldet_plus.py"

model = dict(
    backbone=dict(simam=False, vnfe_simam=False),
    neck=dict(_delete_=True, type="TopDownNeck"),
    bbox_head=dict(head_module=dict(in_channels=[48], featmap_strides=[4])),
)
