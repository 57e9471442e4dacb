# Row A of Table 8.
_base_ = "../mhldet_simd.py"

model = dict(backbone=dict(simam=True, vnfe=False), neck=dict(sppe=False, cacl=False))
