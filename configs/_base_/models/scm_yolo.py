# SCM-YOLO, reconstructed from its paper's parameter counts: see docs/models.md.
model = dict(
    type="OneStageDetector",
    data_preprocessor=dict(type="BatchPreprocessor", mean=[0, 0, 0], std=[255, 255, 255]),
    backbone=dict(type="SCMYOLOBackbone", spid=True, spid_kernels=(3, 3, 1), depths=(1, 3, 5)),
    neck=dict(type="SCMYOLONeck", spid=True, cbcc=True, magi=True, spid_kernels=(3, 1), dilation=2),
    bbox_head=dict(
        type="BatchedYOLOv5Head",
        head_module=dict(
            type="YOLOv5HeadModule", in_channels=[96, 192, 384], featmap_strides=[4, 8, 16]
        ),
        anchors="fit",
    ),
    test_cfg=dict(multi_label=True, nms_pre=30000, nms=dict(type="nms", iou_threshold=0.6)),
)
