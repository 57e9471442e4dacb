# The YOLOv7 recipe with mmyolo's own transforms, one image at a time: a base for adding your own.
_base_ = "yolov7.py"

affine = dict(
    type="YOLOv5RandomAffine",
    max_rotate_degree=0.0,
    max_shear_degree=0.0,
    scaling_ratio_range=(0.5, 1.6),
    border="$border",
)
mosaic = dict(
    type="RandomChoice",
    transforms=[
        [dict(type="Mosaic", img_scale="$img_scale"), affine],
        [dict(type="Mosaic9", img_scale="$img_scale"), affine],
    ],
    prob=[0.8, 0.2],
)
augmentation = dict(
    _delete_=True,
    pipeline=[
        mosaic,
        dict(type="YOLOv5MixUp", alpha=8.0, beta=8.0, prob=0.05, pre_transform=[mosaic]),
        dict(type="YOLOv5HSVRandomAug"),
        dict(type="mmdet.RandomFlip", prob=0.5),
    ],
)
del affine, mosaic
