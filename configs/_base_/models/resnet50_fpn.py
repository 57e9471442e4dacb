# What FCOS, TOOD and RetinaNet share. `weights=None` trains from scratch, with nothing frozen.
# The default weights are the torchvision ones that mmdet uses.
model = dict(
    type="OneStageDetector",
    data_preprocessor=dict(
        type="BatchPreprocessor", mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375]
    ),
    backbone=dict(type="PretrainedResNet", depth=50, weights="timm/resnet50.tv_in1k"),
    neck=dict(
        type="mmdet.FPN",
        in_channels=[256, 512, 1024, 2048],
        out_channels=256,
        start_level=1,
        num_outs=5,
        add_extra_convs="on_output",
    ),
    bbox_head=dict(_scope_="mmdet", in_channels=256),
    test_cfg=dict(nms_pre=1000, min_bbox_size=0, nms=dict(type="nms", iou_threshold=0.5)),
)
