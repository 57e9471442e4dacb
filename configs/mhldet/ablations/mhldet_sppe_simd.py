# Row C of Table 8.
_base_ = "../mhldet_simd.py"

model = dict(backbone=dict(simam=False, vnfe=False), neck=dict(sppe=True, cacl=False))
