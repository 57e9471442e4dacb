"""The weights that ship with mmrs."""

from pathlib import Path
from typing import NamedTuple


class ShippedWeights(NamedTuple):
    file: Path
    terms: str  # which hold for every model made from them too
    configs: tuple[str, ...]  # that trained them, and that suit nothing else


SHIPPED = {
    "overhead": ShippedWeights(
        Path(__file__).with_name("overhead.pth"),
        "It was trained on a sample of SIMD (Haroon, Shahzad and Fraz, 2020), whose Google Earth "
        "imagery has no stated licence, so it and the models made from it are for research use.",
        ("overhead", "overhead_distilled"),
    ),
}


def located(model: str | Path) -> Path:
    """Return the file that a model's name stands for. One of your own by that name comes first."""
    is_shipped = str(model) in SHIPPED and not Path(model).is_file()
    return SHIPPED[str(model)].file if is_shipped else Path(model)
