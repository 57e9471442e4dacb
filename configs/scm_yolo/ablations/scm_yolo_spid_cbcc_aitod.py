# Row 5 of Table 1.
_base_ = "../scm_yolo_aitod.py"

model = dict(backbone=dict(spid=True), neck=dict(spid=True, cbcc=True, magi=False))
