_base_ = [
    "../_base_/models/yolov6_n.py",
    "../_base_/datasets/simd.py",
    "../_base_/recipes/yolov6_n.py",
]
