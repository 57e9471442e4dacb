_base_ = [
    "../_base_/models/fcos_r50.py",
    "../_base_/datasets/simd.py",
    "../_base_/recipes/fcos.py",
]
