_base_ = "mmrs::scm_yolo/scm_yolo_simd.py"

model = dict(
    backbone=dict(widen_factor=0.1875),
    neck=dict(in_channels=(24, 48, 96)),
    bbox_head=dict(head_module=dict(in_channels=[24, 48, 96])),
)
