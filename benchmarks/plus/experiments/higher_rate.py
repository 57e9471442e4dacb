_base_ = "aimed.py"

optim_wrapper = dict(optimizer=dict(lr=0.03, weight_decay=0.0033))
