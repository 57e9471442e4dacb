_base_ = "aimed.py"

model = dict(bbox_head=dict(box_weight=2.0))
