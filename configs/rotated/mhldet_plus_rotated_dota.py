_base_ = [
    "../_base_/models/mhldet_plus.py",
    "../_base_/datasets/dota.py",
    "../_base_/recipes/plus.py",
]

boxes = "rotated"
val_evaluator = test_evaluator = dict(protocol="dota")
