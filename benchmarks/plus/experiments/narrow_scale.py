_base_ = "grown_boxes.py"

augmentation = dict(scale=(0.8, 1.4))
