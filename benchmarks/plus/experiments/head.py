_base_ = "half_mhldet.py"

model = dict(
    bbox_head=dict(
        _delete_=True,
        type="AnchorFreeHead",
        least_side=0,
        head_module=dict(
            type="AnchorFreeHeadModule", in_channels=[64, 128, 256], featmap_strides=[8, 16, 32]
        ),
    )
)
optim_wrapper = dict(clip_grad=dict(max_norm=10.0))
