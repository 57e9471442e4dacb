_base_ = "muon_slow.py"

model = dict(
    backbone=dict(out_indices=(1, 2, 3, 4)),
    neck=dict(type="MHLDetPlusNeck"),
    bbox_head=dict(head_module=dict(in_channels=[32, 32, 64, 128], featmap_strides=[4, 8, 16, 32])),
)
