_base_ = "aimed.py"

augmentation = dict(flip_vertical=0.5, transpose=0.5)
