"""The weights that ship with mmrs."""

from pathlib import Path
from typing import NamedTuple


class ShippedWeights(NamedTuple):
    file: Path
    terms: str  # which hold for every model made from them too
    configs: tuple[str, ...]  # that have trained them, the last most lately; they suit nothing else

    @property
    def exported(self) -> Path:
        """The same weights with their checked fast forms, which is what a CPU predicts with."""
        return self.file.with_suffix(".onnx")


SHIPPED = {
    "overhead": ShippedWeights(
        Path(__file__).with_name("overhead.pth"),
        "It learned from imagery with no stated licence, such as the Google Earth images of SIMD "
        "(Haroon, Shahzad and Fraz, 2020), so it and the models made from it are for research use. "
        "The starter overhead-open is for any use.",
        ("overhead", "overhead_distilled", "overhead_sources"),
    ),
    "overhead-open": ShippedWeights(
        Path(__file__).with_name("overhead-open.pth"),
        "It and the models made from it may be used for any purpose, with this credit: orthophotos "
        "of the Estonian Land Board (2020 or earlier), labelled by Abdurahmanov (MIT); tree labels "
        "of Ventura et al. (CC BY 4.0); turbine labels of Borkowski (MIT); Roboflow's Aerial "
        "Maritime Drone Dataset (MIT); USDA and USGS imagery, some chosen by Yang and Newsam.",
        ("overhead_teacher", "overhead_open"),
    ),
}


def shipped(model: str | Path) -> ShippedWeights | None:
    """Return the weights that a name stands for. A file of your own by that name comes first."""
    return None if Path(model).is_file() else SHIPPED.get(str(model))


def located(model: str | Path) -> Path:
    return weights.file if (weights := shipped(model)) else Path(model)
