# mmdet's FCOS, on a PyTorch-style ResNet-50 where mmdet's config has a Caffe-style one.
_base_ = "resnet50_fpn.py"

model = dict(
    backbone=dict(train_norms=False),
    neck=dict(relu_before_extra_convs=True),
    bbox_head=dict(type="FCOSHead", strides=[8, 16, 32, 64, 128]),
)
