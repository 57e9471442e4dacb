_base_ = "symmetries.py"

augmentation = dict(scale=(0.5, 1.6))
