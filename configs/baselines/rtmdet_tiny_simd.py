_base_ = [
    "../_base_/models/rtmdet_tiny.py",
    "../_base_/datasets/simd.py",
    "../_base_/recipes/rtmdet.py",
]
