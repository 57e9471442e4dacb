_base_ = "rate.py"

augmentation = dict(aim=0.75)
