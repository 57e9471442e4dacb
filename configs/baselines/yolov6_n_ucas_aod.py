_base_ = [
    "../_base_/models/yolov6_n.py",
    "../_base_/datasets/ucas_aod.py",
    "../_base_/recipes/yolov6_n.py",
]
