# The first row of MHLDet's Table 3: YOLOv7's COCO anchors, whatever the data.
_base_ = "yolov7_tiny_simd.py"

model = dict(
    bbox_head=dict(
        anchors=[
            [(12, 16), (19, 36), (40, 28)],
            [(36, 75), (76, 55), (72, 146)],
            [(142, 110), (192, 243), (459, 401)],
        ]
    )
)
