# The recipe of MHLDet+ and SCM-YOLO+, which docs/plus.md describes. In 30-epoch trials at half
# width, on held-out training images, the head, Muon, its learning rate and the narrow range of
# scales each clearly gained. Stride 4 and `aim` gained no more than the seeds differ. The flips
# stay because test-time augmentation needs them, and this EMA because it suits any length of run.
_base_ = "yolo_sgd.py"

train_cfg = dict(ema=dict(_delete_=True, window=0.05))
optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="ConvMuon", lr=0.01, weight_decay=0.01),
    clip_grad=dict(max_norm=10.0),
)
default_hooks = dict(param_scheduler=dict(warmup_momentum=None, warmup_bias_lr=None))
augmentation = dict(
    mosaic9=0.2,
    aim=0.75,
    mixup=0.05,
    mixup_beta=8.0,
    scale=(0.8, 1.4),
    flip_vertical=0.5,
    transpose=0.5,
)
