# The optimiser, schedule and augmentation that the YOLO recipes vary, for 300 epochs from scratch.
_base_ = "../runtime.py"

train_cfg = dict(
    type="DetectionTrainLoop",
    max_epochs=300,
    val_interval="auto",  # about 30 times a run
    ema=dict(momentum=1e-4, ramp_steps=2000),
)
optim_wrapper = dict(
    type="SummingOptimWrapper",
    constructor="DecayGroupsConstructor",
    optimizer=dict(type="SGD", lr=0.01, momentum=0.937, weight_decay=5e-4, nesterov=True),
    nominal_batch=None,
)
default_hooks = dict(
    param_scheduler=dict(
        type="ScheduleHook",
        shape="linear",
        final_factor=0.01,
        warmup_epochs=3,
        warmup_momentum=0.8,
        warmup_bias_lr=0.1,
    )
)
augmentation = dict(mosaic=1.0, scale=(0.5, 1.5), translate=0.1, hsv=(0.015, 0.7, 0.4), flip=0.5)
