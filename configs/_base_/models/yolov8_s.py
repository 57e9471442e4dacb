# mmyolo's YOLOv8-S, with the memory-bounded assigner.
model = dict(
    type="OneStageDetector",
    init_cfg=dict(type="TorchDefault"),
    data_preprocessor=dict(type="BatchPreprocessor", mean=[0, 0, 0], std=[255, 255, 255]),
    backbone=dict(type="YOLOv8CSPDarknet", deepen_factor=0.33, widen_factor=0.5),
    neck=dict(
        type="YOLOv8PAFPN",
        deepen_factor=0.33,
        widen_factor=0.5,
        in_channels=[256, 512, 1024],
        out_channels=[256, 512, 1024],
    ),
    bbox_head=dict(
        type="YOLOv8Head",
        head_module=dict(
            type="FullPrecisionYOLOv8HeadModule", in_channels=[256, 512, 1024], widen_factor=0.5
        ),
    ),
    train_cfg=dict(
        assigner=dict(
            type="BoundedTaskAlignedAssigner", topk=10, alpha=0.5, beta=6, eps=1e-9, use_ciou=True
        )
    ),
    test_cfg=dict(multi_label=True, nms_pre=30000, nms=dict(type="nms", iou_threshold=0.7)),
)
