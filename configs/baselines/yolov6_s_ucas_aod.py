_base_ = [
    "../_base_/models/yolov6_s.py",
    "../_base_/datasets/ucas_aod.py",
    "../_base_/recipes/yolov6_s.py",
]
