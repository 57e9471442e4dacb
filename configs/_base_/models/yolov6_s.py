# mmyolo's YOLOv6-S (v3.0), with the memory-bounded assigners.
model = dict(
    type="OneStageDetector",
    init_cfg=dict(type="TorchDefault"),
    data_preprocessor=dict(type="BatchPreprocessor", mean=[0, 0, 0], std=[255, 255, 255]),
    backbone=dict(
        type="ChannelsLastEfficientRep",
        deepen_factor=0.33,
        widen_factor=0.5,
        out_indices=[1, 2, 3, 4],
        use_cspsppf=True,
    ),
    neck=dict(
        type="YOLOv6RepBiPAFPN",
        deepen_factor=0.33,
        widen_factor=0.5,
        in_channels=[128, 256, 512, 1024],
        out_channels=[128, 256, 512],
        num_csp_blocks=12,
    ),
    bbox_head=dict(
        type="SummedYOLOv6Head",
        head_module=dict(type="YOLOv6HeadModule", in_channels=[128, 256, 512], widen_factor=0.5),
        loss_bbox=dict(
            type="IoULoss", iou_mode="giou", bbox_format="xyxy", loss_weight=2.5, return_iou=False
        ),
    ),
    train_cfg=dict(
        initial_epoch=4,
        initial_assigner=dict(type="BoundedATSSAssigner", topk=9),
        assigner=dict(type="BoundedTaskAlignedAssigner", topk=13, alpha=1, beta=6),
    ),
    test_cfg=dict(multi_label=True, nms_pre=30000, nms=dict(type="nms", iou_threshold=0.65)),
)
