_base_ = [
    "../_base_/models/spd_yolo.py",
    "../_base_/datasets/simd.py",
    "../_base_/recipes/spd_yolo.py",
]
