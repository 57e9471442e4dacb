_base_ = [
    "../_base_/models/scm_yolo_plus.py",
    "../_base_/datasets/ucas_aod.py",
    "../_base_/recipes/plus.py",
]

boxes = "rotated"
data = dict(split="common")
img_scale = 800
val_evaluator = test_evaluator = dict(protocol="dota")
