_base_ = "symmetries.py"

model = dict(
    backbone=dict(out_indices=(2, 3, 4)),
    neck=dict(type="MHLDetNeck"),
    bbox_head=dict(
        least_side=1.0, head_module=dict(in_channels=[64, 128, 256], featmap_strides=[8, 16, 32])
    ),
)
