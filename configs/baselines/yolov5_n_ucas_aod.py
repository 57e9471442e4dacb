_base_ = [
    "../_base_/models/yolov5_n.py",
    "../_base_/datasets/ucas_aod.py",
    "../_base_/recipes/yolov5.py",
]
