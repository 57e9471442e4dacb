_base_ = [
    "../_base_/models/scm_yolo.py",
    "../_base_/datasets/simd.py",
    "../_base_/recipes/yolov5.py",
]
