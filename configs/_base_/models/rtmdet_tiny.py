# mmyolo's RTMDet-tiny. Its own config starts from an ImageNet backbone, and this from scratch.
_size = dict(deepen_factor=0.167, widen_factor=0.375, norm_cfg=dict(type="BN"))

model = dict(
    type="OneStageDetector",
    data_preprocessor=dict(
        type="BatchPreprocessor",
        mean=[103.53, 116.28, 123.675],
        std=[57.375, 57.12, 58.395],
        bgr=True,
    ),
    backbone=dict(type="CSPNeXt", **_size),
    neck=dict(type="CSPNeXtPAFPN", in_channels=[256, 512, 1024], out_channels=256, **_size),
    bbox_head=dict(
        type="RTMDetHead",
        head_module=dict(
            type="RTMDetSepBNHeadModule",
            in_channels=256,
            widen_factor=0.375,
            norm_cfg=dict(type="BN"),
        ),
    ),
    train_cfg=dict(assigner=dict(type="BatchDynamicSoftLabelAssigner", num_classes=80, topk=13)),
    test_cfg=dict(multi_label=True, nms_pre=30000, nms=dict(type="nms", iou_threshold=0.65)),
)
del _size
