"""The weights that ship with mmrs."""

from pathlib import Path
from typing import NamedTuple


class ShippedWeights(NamedTuple):
    file: Path
    terms: str  # which hold for every model made from them too
    configs: tuple[str, ...]  # that trained them, and that suit nothing else

    @property
    def exported(self) -> Path:
        """The same weights with their checked fast forms, which is what a CPU predicts with."""
        return self.file.with_suffix(".onnx")


SHIPPED = {
    "overhead": ShippedWeights(
        Path(__file__).with_name("overhead.pth"),
        "It was trained on a sample of SIMD (Haroon, Shahzad and Fraz, 2020), whose Google Earth "
        "imagery has no stated licence, so it and the models made from it are for research use.",
        ("overhead", "overhead_distilled"),
    ),
}


def shipped(model: str | Path) -> ShippedWeights | None:
    """Return the weights that a name stands for. A file of your own by that name comes first."""
    return None if Path(model).is_file() else SHIPPED.get(str(model))


def located(model: str | Path) -> Path:
    return weights.file if (weights := shipped(model)) else Path(model)
