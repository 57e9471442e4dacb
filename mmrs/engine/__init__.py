"""Training and testing through mmengine's Runner. Importing this registers its parts."""

from mmrs.engine import averaging, logs, loops, metric, muon, optimizer, run_files, schedule
from mmrs.engine.api import test, train
from mmrs.engine.run_data import read_data
from mmrs.engine.runner import Runner

__all__ = [
    "Runner",
    "averaging",
    "logs",
    "loops",
    "metric",
    "muon",
    "optimizer",
    "read_data",
    "run_files",
    "schedule",
    "test",
    "train",
]
