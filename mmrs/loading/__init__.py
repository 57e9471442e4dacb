"""From labelled images to batches: decoding, caching and augmentation.

Each image is decoded once, into a cache that on Linux a machine's ranks and workers share. Mosaic,
affine, mixup and flips are planned as geometry, so that each output pixel is resampled once. OpenCV
draws the plans in workers, or tensor operations draw whole batches on the training device. A thread
uploads the next batch while the last step runs.
"""
