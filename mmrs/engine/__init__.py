"""Training and testing through mmengine's Runner. Importing this registers its parts."""

from mmrs.engine import averaging, logs, muon, optimizer, run_files, schedule, training
from mmrs.engine.api import test, train
from mmrs.engine.run_data import read_data
from mmrs.engine.runner import Runner
