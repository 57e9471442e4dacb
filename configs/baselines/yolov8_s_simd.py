_base_ = [
    "../_base_/models/yolov8_s.py",
    "../_base_/datasets/simd.py",
    "../_base_/recipes/yolov8.py",
]
