# The + recipe for SSDD, chosen on held-out training images. Its rotated labels lie about 1 px left
# of their ships and 1.5 px above, which a model can learn only from images that are never turned.
_base_ = "plus.py"

default_hooks = dict(param_scheduler=dict(every_step=True, warmup_epochs=0.5))
augmentation = dict(mixup=0, mosaic_until=0.7, rotate=0, flip=0, flip_vertical=0, transpose=0)
