# MHLDet. With its four switches off, it is YOLOv7-tiny.
model = dict(
    type="OneStageDetector",
    init_cfg=dict(type="TorchDefault"),
    data_preprocessor=dict(type="BatchPreprocessor", mean=[0, 0, 0], std=[255, 255, 255]),
    backbone=dict(type="MHLDetBackbone", simam=True, vnfe=True),
    neck=dict(type="MHLDetNeck", sppe=True, cacl=True),
    bbox_head=dict(
        type="BatchedYOLOv7Head",
        head_module=dict(type="YOLOv7HeadModule", in_channels=[128, 256, 512]),
        anchors="fit",
    ),
    test_cfg=dict(multi_label=True, nms_pre=30000, nms=dict(type="nms", iou_threshold=0.65)),
)
