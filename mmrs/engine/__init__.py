"""Training and testing through mmengine's Runner. Importing this registers its parts."""

from mmrs.engine.loops import training
from mmrs.engine.optim import ema, muon, schedule, wrapper
from mmrs.engine.plan.data import read_data
from mmrs.engine.records import logs, run_files
from mmrs.engine.runner import Runner
