"""The bands and the scaling that a run takes from its training images."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmrs.datasets.records import Record
from mmrs.errors import UserError
from mmrs.imagery import Imagery, Stretch, open_scene
from mmrs.imagery.bands import (
    RGB,
    Bands,
    Choice,
    Names,
    chosen_bands,
    data_bands,
    describe,
    is_rgb,
    picture_bands,
)
from mmrs.imagery.description import Pair, pixel_size
from mmrs.imagery.stretch import Encoding, recoded

SAMPLED_FILES = 64
SAMPLES = 2**21
_RUN = 64  # neighbouring pixels that are kept together, since the fit measures noise between them


class Surveyed(NamedTuple):
    path: Path
    names: Names
    is_8_bit: bool
    pixel_size: Pair | None


def survey(records: Sequence[Record], image_gsd: float | None) -> list[Surveyed]:
    files = []
    for record in records:
        with open_scene(record.path) as scene:
            size = pixel_size(scene.georeference, image_gsd)
            files.append(Surveyed(record.path, scene.band_names, scene.is_8_bit, size))
    return files


def fit_pixels(files: Sequence[Surveyed], settings: Any, start: Imagery | None) -> Imagery:
    """Follow `data.bands` and `data.range`, then the starting weights, then the files."""
    layouts = {file.names: str(file.path) for file in reversed(files)}
    bands: Bands | None
    if (choice := settings.get("bands")) is not None:
        bands = _chosen([choice] if isinstance(choice, int | str) else choice, layouts)
    elif start and _all_have(start.bands, layouts):
        bands = start.bands
    else:
        bands = _all_bands(layouts)

    stretch = None
    kept = start.stretch if start and bands == start.bands else None
    deep, encoding = [file.path for file in files if not file.is_8_bit], None
    if deep:
        with open_scene(deep[0], bands) as scene:
            # Files whose scale or offset tags differ are read in the first one's values.
            encoding = scene.encoding
    if settings.get("range") is not None:
        stretch = replace(Stretch.of_range(settings["range"]), encoding=encoding)
    elif encoding:
        samples, kept = _samples(deep, bands, encoding), kept and kept.for_encoding(encoding)
        fitted = kept if kept and kept.suits(samples) else Stretch.fit(samples)
        stretch = replace(fitted, encoding=encoding)
    has_colour = any(len(picture_bands(names) or ()) == 3 for names in layouts)
    return Imagery(bands, stretch or kept, is_colour=is_rgb(bands.names) if bands else has_colour)


def _chosen(choice: Choice, layouts: dict[Names, str]) -> Bands:
    found = [Bands.of(chosen_bands(file, choice, names), names) for names, file in layouts.items()]
    if len({each.names for each in found}) == 1:
        return found[0]
    return _by_place(found[0], layouts)


def _all_bands(layouts: dict[Names, str]) -> Bands | None:
    """Every band, if the files agree on them. Colour and grey pictures mix freely."""
    found = [Bands.of(data_bands(names), names) for names in layouts]
    if all(set(each.names) in ({None}, set(RGB)) and each.out_of in (1, 3) for each in found):
        return None
    fullest = max(found, key=lambda each: (len(each.numbers), sum(map(bool, each.names))))
    if len({len(each.numbers) for each in found}) == 1:
        return fullest if _all_have(fullest, layouts) else _by_place(fullest, layouts)
    if _all_have(None, layouts):
        return None
    raise _disagreement(layouts)


def _by_place(bands: Bands, layouts: dict[Names, str]) -> Bands:
    """Go by position, for files whose band names differ, as when they include a date."""
    unnamed = Bands(bands.numbers, (None,) * len(bands.numbers), bands.out_of)
    if any(len(data_bands(names)) != bands.out_of for names in layouts):
        raise _disagreement(layouts)
    return unnamed


def _disagreement(layouts: dict[Names, str]) -> UserError:
    examples = "; ".join(f"{file} has {describe(names)}" for names, file in [*layouts.items()][:3])
    return UserError(
        f"The training images differ in their bands: {examples}. Give those that they share, by "
        f"name, with --bands."
    )


def _all_have(bands: Bands | None, layouts: dict[Names, str]) -> bool:
    try:
        return all(
            bands.find(file, n) if bands else picture_bands(n) for n, file in layouts.items()
        )
    except UserError:
        return False


def _samples(paths: Sequence[Path], bands: Bands | None, encoding: Encoding) -> np.ndarray:
    """An equal share of pixels from files spread over the set."""
    paths = paths[:: -(-len(paths) // SAMPLED_FILES)]
    parts = []
    for path in paths:
        with open_scene(path, bands) as scene:
            scene.check_offset()
            values = recoded(scene.sample(), scene.encoding, encoding)
        every = 1 + len(values) * len(paths) // SAMPLES
        parts.append(values[np.arange(len(values)) // _RUN % every == 0])
    width = max(part.shape[1] for part in parts)  # grey may be among colour
    return np.concatenate([np.broadcast_to(part, (len(part), width)) for part in parts])
