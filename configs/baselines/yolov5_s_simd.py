_base_ = [
    "../_base_/models/yolov5_s.py",
    "../_base_/datasets/simd.py",
    "../_base_/recipes/yolov5.py",
]
