_base_ = "yolov6_s.py"

model = dict(
    backbone=dict(widen_factor=0.25),
    neck=dict(widen_factor=0.25),
    bbox_head=dict(head_module=dict(widen_factor=0.25), loss_bbox=dict(iou_mode="siou")),
)
