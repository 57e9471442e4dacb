# mmdet's RetinaNet.
_base_ = "resnet50_fpn.py"

model = dict(
    neck=dict(add_extra_convs="on_input"),
    bbox_head=dict(
        type="RetinaHead",
        loss_cls=dict(type="FocalLoss", use_sigmoid=True),
        loss_bbox=dict(type="L1Loss"),
    ),
    train_cfg=dict(
        assigner=dict(type="MaxIoUAssigner", pos_iou_thr=0.5, neg_iou_thr=0.4, min_pos_iou=0),
        allowed_border=-1,
        pos_weight=-1,
    ),
)
