"""Which of a file's bands a model reads. Bands count from 1, as in GDAL."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from mmrs.errors import UserError
from mmrs.text import counted

RGB = ("red", "green", "blue")
_INITIALS = {"r": "red", "g": "green", "b": "blue", "n": "nir"}
ALPHA = "alpha"  # the name of a band that is a mask

Names = tuple[str | None, ...]  # of all a file's bands, in lower case
Choice = Sequence[int | str]  # a user's, by number or by name


@dataclass(frozen=True)
class Bands:
    """The bands that a model learned from, as its training files had them."""

    numbers: tuple[int, ...]
    names: Names
    out_of: int

    @classmethod
    def of(cls, numbers: Sequence[int], names: Names) -> "Bands":
        own = [names[number - 1] for number in numbers]
        count = max(len(data_bands(names)), *numbers)
        return cls(tuple(numbers), tuple(None if n == ALPHA else n for n in own), count)

    def __str__(self) -> str:
        pairs = zip(self.numbers, self.names, strict=True)
        return ", ".join(name or f"band {number}" for number, name in pairs)

    def find(self, source: str, names: Names) -> list[int]:
        """Their numbers in another file: by name where both have names, and else by place."""
        data = data_bands(names)
        if any(self.names) and any(names[number - 1] for number in data):
            unnamed = [number for number in data if not names[number - 1]]
            found = [number_of(name, names) for name in self.names]
            if found.count(None) in (0, len(unnamed)):
                return [number or unnamed.pop(0) for number in found]
            # A band that says nothing of itself is told by its place among those that do.
            own = tuple(names[n - 1] for n in self.numbers if n <= len(names))
            if len(data) == self.out_of and own == self.names:
                return list(self.numbers)
        elif self.out_of in (len(data), len(names)):
            return list(self.numbers)
        elif len(data) == len(self.numbers):
            return picture_bands(names) or data
        raise UserError(
            f"{source} has {describe(names)}, and the model reads {self} of {self.out_of}. If the "
            f"file has those, give their {len(self.numbers)} numbers in that order with --bands."
        )


def number_of(name: str | None, names: Names) -> int | None:
    """Return the number of the band that has a name. B4 is B04.

    A product's bands are called CODE/COMMON, such as b04/red. Two such names are compared by the
    common one, since satellites number their bands differently.
    """
    wanted = _spellings(name)
    for number, own in enumerate(map(_spellings, names), 1):
        if own[-1:] == wanted[-1:] if len(own) == len(wanted) else set(own) & set(wanted):
            return number if wanted else None
    return None


@cache
def _spellings(name: str | None) -> list[str]:
    if not name:
        return []
    return [_INITIALS.get(n, n) for n in re.sub(r"\bb0+(?=\d)", "b", name.lower()).split("/")]


def is_rgb(names: Names) -> bool:
    return len(names) == 3 and [number_of(colour, names) for colour in RGB] == [1, 2, 3]


def data_bands(names: Names) -> list[int]:
    return [number for number, name in enumerate(names, 1) if name != ALPHA]


def picture_bands(names: Names) -> list[int] | None:
    """Red, green and blue, or the one grey band. Four unnamed ones may be BGRN or RGBN."""
    if len(found := [n for colour in RGB if (n := number_of(colour, names))]) == len(RGB):
        return found
    return data if len(data := data_bands(names)) in (1, 3) else None


def chosen_bands(source: str, choice: Choice, names: Names) -> list[int]:
    numbers = [number_of(band, names) or 0 if isinstance(band, str) else band for band in choice]
    if not numbers or not all(1 <= number <= len(names) for number in numbers):
        raise UserError(
            f"{source}: cannot use bands {','.join(map(str, choice))}. It has {describe(names)}: "
            f"give their names, or numbers from 1 to {len(names)}."
        )
    return numbers


def describe(names: Names) -> str:
    count = counted(len(names), "band")
    return f"{count} ({', '.join(name or 'unnamed' for name in names)})" if any(names) else count


def input_channels(bands: int) -> int:
    """One band is repeated, so that a network's first layer serves grey and colour alike."""
    return 3 if bands == 1 else bands


def as_picture(pixels: np.ndarray, names: Names = ()) -> np.ndarray:
    """Three of (H, W, bands) pixels to look at: red, green and blue if named, else the first."""
    count = pixels.shape[2]
    shown = [n - 1 for n in picture_bands(names) or ()] if len(names) == count >= 3 else []
    if count == 3 and shown in ([], [0, 1, 2]):
        return pixels
    return np.ascontiguousarray(pixels[..., shown or [0, 1 % count, 2 % count]])
