_base_ = [
    "../_base_/models/mhldet_plus.py",
    "../_base_/datasets/ssdd.py",
    "../_base_/recipes/plus_ssdd.py",
]

boxes = "rotated"
