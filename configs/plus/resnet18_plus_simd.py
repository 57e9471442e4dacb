_base_ = [
    "../_base_/models/timm_plus.py",
    "../_base_/datasets/simd.py",
    "../_base_/recipes/plus.py",
]

model = dict(backbone=dict(name="resnet18.a1_in1k"))
