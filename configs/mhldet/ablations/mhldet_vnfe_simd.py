# Row B of Table 8.
_base_ = "../mhldet_simd.py"

model = dict(backbone=dict(simam=False, vnfe=True), neck=dict(sppe=False, cacl=False))
