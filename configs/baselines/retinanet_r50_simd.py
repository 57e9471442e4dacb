_base_ = [
    "../_base_/models/retinanet_r50.py",
    "../_base_/datasets/simd.py",
    "../_base_/recipes/mmdet_3x.py",
]
