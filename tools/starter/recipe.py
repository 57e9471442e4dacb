# How both starters are trained. Their datasets are prepare.py's, and are run from its folder.
_base_ = "mmrs::plus/mhldet_plus_simd.py"

custom_imports = dict(imports=["mmrs", "starter_training"])

model = dict(
    type="StarterDetector",
    data_preprocessor=dict(type="SensorPreprocessor"),
    # Stride 4 learns fastest, so it takes every size. The others take theirs as well.
    bbox_head=dict(level_sides=[(0, 10_000), (24, 128), (64, 256), (128, 10_000)]),
)
data = dict(format="auto", mode="crop")
img_scale = 384
# The images are already sheets of small ones.
augmentation = dict(mosaic=0.6, mosaic9=0.0, aim=0.3, scale=(0.84, 1.25))
default_hooks = dict(param_scheduler=dict(every_step=True, warmup_epochs=0.3))
# pack.py scores the held-out sites, with the kinds made one class.
val_cfg = val_dataloader = val_evaluator = None
