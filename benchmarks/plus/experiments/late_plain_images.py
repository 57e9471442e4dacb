_base_ = "symmetries.py"

augmentation = dict(mosaic_until=0.9)
train_cfg = dict(ema=dict(window=0.05))
