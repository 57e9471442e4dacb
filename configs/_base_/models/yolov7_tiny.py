# mmyolo's YOLOv7-tiny, with the batched head.
model = dict(
    type="OneStageDetector",
    init_cfg=dict(type="TorchDefault"),
    data_preprocessor=dict(type="BatchPreprocessor", mean=[0, 0, 0], std=[255, 255, 255]),
    backbone=dict(
        type="YOLOv7Backbone", arch="Tiny", act_cfg=dict(type="LeakyReLU", negative_slope=0.1)
    ),
    neck=dict(
        type="YOLOv7PAFPN",
        is_tiny_version=True,
        in_channels=[128, 256, 512],
        out_channels=[64, 128, 256],
        block_cfg=dict(type="TinyDownSampleBlock", middle_ratio=0.25),
        act_cfg=dict(type="LeakyReLU", negative_slope=0.1),
        use_repconv_outs=False,
    ),
    bbox_head=dict(
        type="BatchedYOLOv7Head",
        head_module=dict(type="YOLOv7HeadModule", in_channels=[128, 256, 512]),
        anchors="fit",
    ),
    test_cfg=dict(multi_label=True, nms_pre=30000, nms=dict(type="nms", iou_threshold=0.65)),
)
