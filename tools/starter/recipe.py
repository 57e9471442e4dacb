# How both starters are trained. Their datasets are prepare.py's, and are run from its folder.
_base_ = [
    "mmrs::_base_/models/mhldet_top_down.py",
    "mmrs::_base_/datasets/simd.py",
    "mmrs::_base_/recipes/plus.py",
]

custom_imports = dict(imports=["mmrs", "starter_training"])

model = dict(
    type="StarterDetector",
    data_preprocessor=dict(type="SensorPreprocessor"),
    distilling=dict(teacher="vit_small_patch14_dinov2.lvd142m", channels=(128 + 256, 384)),
)
data = dict(format="auto", mode="crop")
img_scale = 384
# The images are already sheets of small ones.
augmentation = dict(mosaic=0.6, mosaic9=0.0, aim=0.3, scale=(0.84, 1.25))
train_dataloader = dict(batch_size=8)  # on each of two ranks
optim_wrapper = dict(optimizer=dict(lr=0.006))
default_hooks = dict(param_scheduler=dict(every_step=True, warmup_epochs=1.5))
# pack.py scores the held-out sites, with the kinds made one class.
val_cfg = val_dataloader = val_evaluator = None
