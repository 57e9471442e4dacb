"""The columns that a suite can ask for."""

from typing import NamedTuple

FLOPS_SIZE = 640
PER_CLASS = "per_class"
CLASS_PREFIX = "AP50 "


class Column(NamedTuple):
    heading: str
    decimals: int | None  # None for text


SCORES = {
    key: Column(f"{key[0].upper()}{key[1:]} (%)", 1)
    for key in ("AP", "AP50", "AP75", "APvt", "APt", "APs", "APm", "APl", "precision", "recall")
}
COSTS = {
    "params": Column("Params (M)", 3),
    "parameters": Column("Parameters", 0),
    "gflops": Column("GFLOPs", 2),
    "fps": Column("FPS", 2),
    "latency": Column("Latency (ms)", 1),
    "output": Column("Output", None),
}
LESS_IS_BETTER = ("params", "parameters", "gflops", "latency")
NAMES = (*SCORES, PER_CLASS, *COSTS)


def column(key: str) -> Column:
    """`per_class` stands for a column per class, with keys such as `AP50 car`."""
    return SCORES.get(key) or COSTS.get(key) or Column(f"{key} (%)", 1)
