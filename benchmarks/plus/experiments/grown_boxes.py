_base_ = "stride4.py"

model = dict(bbox_head=dict(least_side=2.0))
