# YOLOv10s: YOLOv8-S with cheaper deep blocks, attention, and a second head that needs no NMS.
_base_ = "yolov8_s.py"

model = dict(
    backbone=dict(type="YOLOv10Backbone"),
    neck=dict(type="YOLOv10Neck"),
    bbox_head=dict(type="YOLOv10Head", head_module=dict(type="YOLOv10HeadModule")),
    test_cfg=dict(nms=None),
)
