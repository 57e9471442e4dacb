# PP-PicoDet-M with LCNet. Its training sizes, 352 to 480 around 416, are shares here.
model = dict(
    type="OneStageDetector",
    init_cfg=dict(type="Kaiming", layer="Conv2d", mode="fan_in"),
    data_preprocessor=dict(
        type="MultiScalePreprocessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        scale_range=(0.85, 1.15),
    ),
    backbone=dict(type="LCNet"),
    neck=dict(type="LCPAN", in_channels=[192, 384, 768], out_channels=128),
    bbox_head=dict(
        type="PicoDetHead",
        head_module=dict(
            type="PicoDetHeadModule", in_channels=128, featmap_strides=[8, 16, 32, 64]
        ),
    ),
    test_cfg=dict(multi_label=True, nms_pre=30000, nms=dict(type="nms", iou_threshold=0.6)),
)
