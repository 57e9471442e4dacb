# Without ImageNet weights, for offline machines. Not comparable with the published row.
_base_ = "fcos_r50_simd.py"

model = dict(backbone=dict(weights=None))
