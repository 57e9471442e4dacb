_base_ = [
    "../_base_/models/yolov7_tiny.py",
    "../_base_/datasets/ucas_aod.py",
    "../_base_/recipes/yolov7.py",
]
