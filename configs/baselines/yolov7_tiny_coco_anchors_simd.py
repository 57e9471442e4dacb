# The first row of MHLDet's Table 3: YOLOv7-tiny's COCO anchors, whatever the data.
_base_ = "yolov7_tiny_simd.py"

model = dict(
    bbox_head=dict(
        anchors=[
            [(10, 13), (16, 30), (33, 23)],
            [(30, 61), (62, 45), (59, 119)],
            [(116, 90), (156, 198), (373, 326)],
        ]
    )
)
