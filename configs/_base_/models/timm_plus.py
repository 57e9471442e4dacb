# The neck and head of MHLDet+, on any timm backbone. Widths and normalisation are read from timm.
_base_ = "mhldet_plus.py"

model = dict(
    data_preprocessor=dict(mean="auto", std="auto"),
    backbone=dict(_delete_=True, type="TimmBackbone", weights="timm", lr_factor=0.1),
    neck=dict(in_channels="auto"),
    bbox_head=dict(head_module=dict(featmap_strides="auto")),
)
