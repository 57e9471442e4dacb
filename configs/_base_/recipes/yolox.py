# YOLOX-S's recipe. Its rotation, shear and mixup exist only as per-image transforms.
_base_ = "yolo_sgd.py"

train_cfg = dict(ema=dict(momentum=2e-4), batch_norm="averaged")
optim_wrapper = dict(optimizer=dict(lr=0.01, momentum=0.9))
auto_scale_lr = dict(enable=True, base_batch_size=64)
default_hooks = dict(
    param_scheduler=dict(
        _delete_=True,
        type="ScheduleHook",
        shape="cosine",
        final_factor=0.05,
        decay_until=0.95,
        warmup_epochs=5,
        warmup_power=2,
    )
)
_finish = [
    dict(type="mmdet.YOLOXHSVRandomAug"),
    dict(type="mmdet.RandomFlip", prob=0.5),
    dict(type="mmdet.FilterAnnotations", min_gt_bbox_wh=(1, 1), keep_empty=False),
]
augmentation = dict(
    _delete_=True,
    pipeline=[
        dict(type="Mosaic", img_scale="$img_scale", pad_val=114.0),
        dict(type="mmdet.RandomAffine", scaling_ratio_range=(0.1, 2), border="$border"),
        dict(type="YOLOXMixUp", img_scale="$img_scale", ratio_range=(0.8, 1.6), pad_val=114.0),
        *_finish,
    ],
    late_pipeline=_finish,
    mosaic_until=0.95,
)
