_base_ = [
    "../_base_/models/scm_yolo_plus.py",
    "../_base_/datasets/ssdd.py",
    "../_base_/recipes/plus_ssdd.py",
]

boxes = "rotated"
