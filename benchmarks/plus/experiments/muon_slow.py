_base_ = "adamw_slow.py"

optim_wrapper = dict(optimizer=dict(type="ConvMuon"))
