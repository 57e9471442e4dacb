_base_ = [
    "../_base_/models/mhldet.py",
    "../_base_/datasets/simd.py",
    "../_base_/recipes/yolov7_p5.py",
]
