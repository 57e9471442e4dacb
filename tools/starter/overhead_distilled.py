# The starter's second stage, run with --weights on the first one's last.pth. It keeps learning the
# labels, from images made to look like other sensors', while its backbone learns DINOv2's features.
_base_ = "mmrs::plus/overhead.py"

custom_imports = dict(imports=["mmrs", "distilling"])

model = dict(
    type="DistillingDetector",
    teacher="vit_small_patch14_dinov2.lvd142m",
    channels=(256 + 512, 384),
    distilling_weight=10.0,
    data_preprocessor=dict(type="DegradingPreprocessor"),
)
train_cfg = dict(max_epochs=33, val_interval=33)
randomness = dict(seed=1)
default_hooks = dict(param_scheduler=dict(every_step=True))
