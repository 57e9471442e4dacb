# Row 7 of Table 1.
_base_ = "../scm_yolo_aitod.py"

model = dict(backbone=dict(spid=False), neck=dict(spid=False, cbcc=True, magi=True))
