_base_ = [
    "../_base_/models/picodet_m.py",
    "../_base_/datasets/simd.py",
    "../_base_/recipes/picodet.py",
]
