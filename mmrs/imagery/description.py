"""The imagery that a model learned from: its bands, its scaling and its ground resolution."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mmrs.geometry import Georeference
from mmrs.imagery.bands import Bands, as_picture, input_channels
from mmrs.imagery.stretch import Stretch

SIMILAR_SIZE = 1.5  # ratio of long sides within which an image is like the training images
SAME_SCALE = 1.1  # ratio within which two resolutions need no resampling

Pair = tuple[float, float]  # across and down


@dataclass(frozen=True)
class Imagery:
    """The defaults describe colour or grey pictures of unknown resolution."""

    bands: Bands | None = None
    stretch: Stretch | None = None  # for values beyond 8 bits; without it each scene gets its own
    gsd: float | None = None  # metres per input pixel
    image_gsd: float | None = None  # metres per pixel of the training images, before any resizing
    zoom: float = 1.0  # input pixels per pixel of a cropped image whose resolution is unknown
    is_colour: bool = True
    coarsest_gsd: float | None = (
        None  # for a model that learned every resolution from `gsd` to this
    )

    @property
    def channels(self) -> int:
        return input_channels(len(self.bands.numbers)) if self.bands else 3

    def as_picture(self, pixels: np.ndarray) -> np.ndarray:
        return as_picture(pixels, self.bands.names if self.bands else ())

    def gsd_for(self, pixel_size: Pair) -> float | None:
        """Return the learned resolution that is nearest to an image's."""
        return self.gsd and float(np.clip(min(pixel_size), self.gsd, self.coarsest_gsd or self.gsd))

    def zoom_of(self, pixel_size: Pair | None) -> Pair:
        """Input pixels per pixel of a cropped image."""
        return zoom_to(self.gsd, pixel_size) if self.gsd and pixel_size else (self.zoom, self.zoom)

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> "Imagery":
        """Raises TypeError or ValueError if it is damaged."""
        bands, stretch = content.get("bands"), content.get("stretch")
        if bands:
            names = tuple(None if name is None else str(name) for name in bands["names"])
            numbers = tuple(int(number) for number, _ in zip(bands["numbers"], names, strict=True))
            bands = Bands(numbers, names, int(bands["out_of"]))
        if stretch:
            low, high = (tuple(map(float, stretch[end])) for end in ("low", "high"))
            tags = tuple((float(a), float(b)) for a, b in stretch.get("encoding") or ())
            stretch = Stretch(low, high, bool(stretch["stated"]), tags or None)
        imagery = cls(**{**content, "bands": bands, "stretch": stretch})
        scales = (imagery.gsd or 1, imagery.image_gsd or 1, imagery.coarsest_gsd or 1, imagery.zoom)
        if not all(0 < scale < math.inf for scale in scales):
            raise ValueError("its resolution is not a positive number")
        return imagery


def pixel_size(place: Georeference, stated: float | None = None) -> Pair | None:
    """Metres across and down the middle pixel. `stated` serves an image that does not know."""
    if not place.is_on_earth:
        return (side, side) if (side := stated or place.gsd) else None
    return place.middle_pixel


def within(ratio: float, factor: float) -> bool:
    return 1 / factor <= ratio <= factor


def zoom_to(gsd: float, pixel_size: Pair) -> Pair:
    # Resampling by under 1% would only blur.
    across, down = (1.0 if abs(side / gsd - 1) < 0.01 else side / gsd for side in pixel_size)
    return across, down
