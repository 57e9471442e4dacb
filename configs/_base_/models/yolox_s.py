# mmyolo's YOLOX-S. Its training sizes, 480 to 800 around 640, are shares of the input size here.
model = dict(
    type="OneStageDetector",
    init_cfg=dict(
        type="Kaiming",
        layer="Conv2d",
        a=5**0.5,
        distribution="uniform",
        mode="fan_in",
        nonlinearity="leaky_relu",
    ),
    data_preprocessor=dict(
        type="MultiScalePreprocessor",
        mean=[0, 0, 0],
        std=[1, 1, 1],
        scale_range=(0.75, 1.25),
        interval=10,
    ),
    backbone=dict(type="YOLOXCSPDarknet", deepen_factor=0.33, widen_factor=0.5),
    neck=dict(
        type="YOLOXPAFPN",
        deepen_factor=0.33,
        widen_factor=0.5,
        in_channels=[256, 512, 1024],
        out_channels=256,
    ),
    bbox_head=dict(
        type="ScheduledYOLOXHead",
        head_module=dict(type="YOLOXHeadModule", in_channels=256, widen_factor=0.5),
        mosaic_until=None,  # follows augmentation.mosaic_until
    ),
    train_cfg=dict(
        assigner=dict(type="mmdet.SimOTAAssigner", iou_calculator=dict(type="mmdet.BboxOverlaps2D"))
    ),
    test_cfg=dict(multi_label=True, nms_pre=30000, nms=dict(type="nms", iou_threshold=0.65)),
)
