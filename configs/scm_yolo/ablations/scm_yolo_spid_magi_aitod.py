# Row 6 of Table 1.
_base_ = "../scm_yolo_aitod.py"

model = dict(backbone=dict(spid=True), neck=dict(spid=True, cbcc=False, magi=True))
