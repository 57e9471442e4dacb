_base_ = "narrow_scale.py"

optim_wrapper = dict(optimizer=dict(lr=0.01, weight_decay=0.01))
