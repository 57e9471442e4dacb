# PP-PicoDet-M's recipe, for 300 epochs from scratch: its pretrained backbone is not available.
_base_ = "yolo_sgd.py"

train_cfg = dict(ema=dict(momentum=2e-4), batch_norm="averaged")
optim_wrapper = dict(optimizer=dict(lr=0.24, momentum=0.9, weight_decay=4e-5, nesterov=False))
auto_scale_lr = dict(enable=True, base_batch_size=192)
default_hooks = dict(
    param_scheduler=dict(
        _delete_=True, type="ScheduleHook", shape="cosine", final_factor=0.0, warmup_steps=300
    )
)
augmentation = dict(
    _delete_=True,
    pipeline=[
        dict(type="mmdet.MinIoURandomCrop"),
        dict(type="mmdet.Resize", scale="$img_scale", keep_ratio=True),
        dict(type="mmdet.RandomFlip", prob=0.5),
        dict(type="mmdet.PhotoMetricDistortion"),
    ],
)
