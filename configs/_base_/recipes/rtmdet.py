# RTMDet-tiny's recipe: AdamW, whose rate holds for half of the run and then falls to 5%. The last
# 20 of 300 epochs have no mosaic. Its rate and decay for a batch of 256 are each scaled to 4 by the
# square root, so that an image brings the same decay.
_base_ = "../runtime.py"

train_cfg = dict(
    type="DetectionTrainLoop",
    max_epochs=300,
    val_interval="auto",
    ema=dict(momentum=2e-4, ramp_steps=2000),
    batch_norm="averaged",
)
optim_wrapper = dict(
    type="SummingOptimWrapper",
    constructor="DecayGroupsConstructor",
    optimizer=dict(type="AdamW", lr=0.004 / 8, weight_decay=0.05 / 8),
)
default_hooks = dict(
    param_scheduler=dict(
        type="ScheduleHook",
        shape="cosine",
        final_factor=0.05,
        decay_from=0.5,
        every_step=True,
        warmup_steps=1000,
    )
)
augmentation = dict(
    mosaic=1.0,
    mosaic_until=280 / 300,
    mixup=0.5,
    scale=(0.5, 2.0),
    translate=0.1,
    hsv=(0.015, 0.2, 0.2),
    flip=0.5,
)
