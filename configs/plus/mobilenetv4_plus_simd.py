_base_ = [
    "../_base_/models/timm_plus.py",
    "../_base_/datasets/simd.py",
    "../_base_/recipes/plus.py",
]

model = dict(backbone=dict(name="mobilenetv4_conv_small.e2400_r224_in1k"))
