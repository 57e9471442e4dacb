_base_ = [
    "../_base_/models/yolov5_s.py",
    "../_base_/datasets/aitod.py",
    "../_base_/recipes/yolov5.py",
]
