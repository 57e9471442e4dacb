# mmdet's 36-epoch schedule, whose short side of 640 to 800 is a scale of 0.8 to 1 here.
_base_ = "../runtime.py"

train_cfg = dict(type="DetectionTrainLoop", max_epochs=36, val_interval="auto", ema=None)
optim_wrapper = dict(
    type="SummingOptimWrapper", optimizer=dict(type="SGD", lr=0.01, momentum=0.9, weight_decay=1e-4)
)
auto_scale_lr = dict(enable=True, base_batch_size=16)
default_hooks = dict(
    param_scheduler=dict(
        type="ScheduleHook", shape="steps", milestones=(27 / 36, 33 / 36), warmup_steps=500
    )
)
augmentation = dict(scale=(0.8, 1.0), flip=0.5)
