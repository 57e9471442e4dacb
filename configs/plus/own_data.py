# What `mmrs train --data DIR` runs. It chooses the input size, scale, batch and length from the
# data.
_base_ = "mhldet_plus_simd.py"

weights = "overhead"
crop_zoom = None  # input pixels per image pixel, if the images are cropped
