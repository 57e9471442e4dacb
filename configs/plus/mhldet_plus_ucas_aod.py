_base_ = [
    "../_base_/models/mhldet_plus.py",
    "../_base_/datasets/ucas_aod.py",
    "../_base_/recipes/plus.py",
]
