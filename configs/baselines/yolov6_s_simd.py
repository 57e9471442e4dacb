_base_ = [
    "../_base_/models/yolov6_s.py",
    "../_base_/datasets/simd.py",
    "../_base_/recipes/yolov6_s.py",
]
