# What `mmrs train --data DIR` runs. Its input size, scale, batch and length follow from the data.
_base_ = "mhldet_plus_simd.py"

weights = "overhead"
model = dict(test_cfg=dict(nms=dict(vote_iou=0.65)))
crop_zoom = None  # input pixels per image pixel, if the images are cropped
repeats = None  # how often an epoch goes through a small dataset
# Much data may get a single epoch, whose rate must still fall.
default_hooks = dict(param_scheduler=dict(every_step=True))
