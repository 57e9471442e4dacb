# The starter's first stage: MHLDet+ on SIMD's training and validation lists, from their own
# resolution down to a quarter of it. The later stages are in tools/starter.
_base_ = "mhldet_plus_simd.py"

# Validation only watches the run, and the test list plays no part in it.
data = dict(roles=dict(train=("train", "val"), val=("val",)))
model = dict(test_cfg=dict(nms=dict(vote_iou=0.65)))
img_scale = 320
train_cfg = dict(max_epochs=40, val_interval=40)
train_dataloader = dict(batch_size=16)
augmentation = dict(zooms=(0.8, 1.2, 1.6, 2.4, 3.2), scale=(0.8, 1.25))
speed = dict(amp="bfloat16")
