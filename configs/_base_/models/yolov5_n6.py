# YOLOv5-N with a fourth level, at stride 64.
_base_ = "yolov5_n.py"

model = dict(
    size_divisor=64,
    backbone=dict(arch="P6", out_indices=(2, 3, 4, 5)),
    neck=dict(in_channels=[256, 512, 768, 1024], out_channels=[256, 512, 768, 1024]),
    bbox_head=dict(
        head_module=dict(in_channels=[256, 512, 768, 1024], featmap_strides=[8, 16, 32, 64]),
        obj_level_weights=[4.0, 1.0, 0.25, 0.06],
    ),
)
