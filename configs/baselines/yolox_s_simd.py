_base_ = [
    "../_base_/models/yolox_s.py",
    "../_base_/datasets/simd.py",
    "../_base_/recipes/yolox.py",
]
