# Our variant, which has the published GFLOPs where scm_yolo.py has the published parameter count.
_base_ = "scm_yolo.py"

model = dict(
    backbone=dict(spid_kernels=(1, 1, 1), depths=(1, 2, 3)), neck=dict(spid_kernels=(1, 1))
)
