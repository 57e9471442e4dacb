# mmyolo's YOLOv5-S (v6.1), with the batched head.
model = dict(
    type="OneStageDetector",
    data_preprocessor=dict(type="BatchPreprocessor", mean=[0, 0, 0], std=[255, 255, 255]),
    backbone=dict(type="YOLOv5CSPDarknet", deepen_factor=0.33, widen_factor=0.5),
    neck=dict(
        type="YOLOv5PAFPN",
        deepen_factor=0.33,
        widen_factor=0.5,
        in_channels=[256, 512, 1024],
        out_channels=[256, 512, 1024],
        num_csp_blocks=3,
    ),
    bbox_head=dict(
        type="BatchedYOLOv5Head",
        head_module=dict(type="YOLOv5HeadModule", in_channels=[256, 512, 1024], widen_factor=0.5),
        anchors="fit",
    ),
    test_cfg=dict(multi_label=True, nms_pre=30000, nms=dict(type="nms", iou_threshold=0.6)),
)
