_base_ = [
    "../_base_/models/yolov8_s.py",
    "../_base_/datasets/aitod.py",
    "../_base_/recipes/yolov8.py",
]
