_base_ = [
    "../_base_/models/yolov5_n6.py",
    "../_base_/datasets/simd.py",
    "../_base_/recipes/yolov5.py",
]
