# Row F of Table 8.
_base_ = "../mhldet_simd.py"

model = dict(backbone=dict(simam=True, vnfe=True), neck=dict(sppe=True, cacl=False))
