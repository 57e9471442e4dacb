_base_ = "symmetries.py"

optim_wrapper = dict(optimizer=dict(type="AdamW"))
