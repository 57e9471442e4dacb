# SCM-YOLO's backbone and neck, with an anchor-free head.
_base_ = "scm_yolo.py"

model = dict(
    bbox_head=dict(
        _delete_=True,
        type="AnchorFreeHead",
        head_module=dict(
            type="AnchorFreeHeadModule", in_channels=[96, 192, 384], featmap_strides=[4, 8, 16]
        ),
    ),
    test_cfg=dict(nms=dict(iou_threshold=0.65)),
)
