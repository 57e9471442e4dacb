# MHLDet's backbone and neck, with a stride-4 level and an anchor-free head.
_base_ = "mhldet.py"

model = dict(
    init_cfg=None,  # mmcv's larger filters, for which Muon's learning rate was chosen
    backbone=dict(out_indices=(1, 2, 3, 4)),
    neck=dict(type="MHLDetPlusNeck"),
    bbox_head=dict(
        _delete_=True,
        type="AnchorFreeHead",
        head_module=dict(
            type="AnchorFreeHeadModule",
            in_channels=[64, 64, 128, 256],
            featmap_strides=[4, 8, 16, 32],
        ),
    ),
)
