# What `mmrs train --data DIR` runs on a few objects of a new kind. It begins as the quick learner's
# model, and changes it gently: so few examples would soon spoil the starter's features.
# The IoU of its NMS follows from how much the labels overlap.
_base_ = "own_data.py"

model = dict(
    neck=dict(type="QuickNeck"),
    bbox_head=dict(
        type="HeatmapHead",
        box_weight=4.0,
        head_module=dict(type="HeatmapHeadModule", in_channels=[64], featmap_strides=[4]),
    ),
)
train_cfg = dict(batch_norm="frozen")
optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="AdamW", lr=3e-4, betas=(0.9, 0.99), weight_decay=0.01)
)
# A mosaic of a few plots mostly teaches their cut edges.
augmentation = dict(mosaic=0, mosaic9=0, mixup=0, scale=(0.65, 1.5), hsv=(0.015, 0.3, 0.3))
