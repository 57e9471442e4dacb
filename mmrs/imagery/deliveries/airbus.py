"""Pleiades, Pleiades Neo and SPOT, which a DIMAP file describes."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from mmrs.imagery.deliveries.listing import Listing, listed_files, number_of, text_of, value_of
from mmrs.imagery.deliveries.product import Form, Part, Product

NOT_IMAGERY = r"(?:PREVIEW|ICON)_(?:PHR|PNEO|SPOT).*"
_METADATA = re.compile(r"DIM_.*\.XML", re.I)
_INDEX = re.compile(r"(VOL_\w+|[A-Z]+_(VOL|PROD|LIST))\.XML", re.I)
_PREVIEW = re.compile(r"(PREVIEW|ICON)_.*", re.I)
_NAMES = {
    "B0": "blue", "B1": "green", "B2": "red", "B3": "nir",
    "B": "blue", "G": "green", "R": "red", "NIR": "nir", "RE": "rededge", "DB": "coastal",
}  # fmt: skip
_USUAL, _SECOND_SET = ("red", "green", "blue", "nir"), ("nir", "rededge", "coastal")


def dimap(listing: Listing) -> Iterator[Product]:
    """Pleiades Neo keeps three of its six bands in a second set of files."""
    indexed = {file.parent for _, file in listing.named(_INDEX)}
    for _, file in listing.named(_METADATA):
        text = text_of(file)
        names = re.findall(r"""<DATA_FILE_PATH\s+href=["']([^"']+)""", text)
        tiles = listed_files(file, names, listing)
        if not (main := [tile for tile in tiles if "_NED_" not in tile.name.upper()]):
            continue
        count = 3 if "_RGB_" in main[0].name.upper() else int(number_of("NBANDS", text, 0))
        scale = 1.0
        if (
            "<Band_Reflectance>" in text
            and value_of("RADIOMETRIC_PROCESSING", text) == "REFLECTANCE"
        ):
            scale /= number_of("GAIN", text.partition("<Band_Reflectance>")[2], 0) or 10_000
        parts = [Part(main, ["pan"] if count == 1 else _band_names(text)[:count], scale)]
        if others := _second_set(main, tiles):
            parts.append(Part(others, _SECOND_SET, scale))
        folders = [file.parent, *indexed.intersection(file.parents[1:4])]
        day, time = value_of("IMAGING_DATE", text)[:10], value_of("IMAGING_TIME", text)
        yield Product(
            file,
            parts,
            day + time,
            nodata=0,
            extras=[
                *(f for f in listing.in_folder(file.parent) if _PREVIEW.fullmatch(f.name)),
                *listing.under(file.with_name("MASKS")),
                *(
                    f
                    for top in (*folders, file.parent.parent)
                    for f in listing.under(top / "LIBRARY")
                ),
            ],
            folders=folders,
            form=_form(file, text, count, day and day + time[:5]),
        )


def _band_names(text: str) -> Sequence[str]:
    """A file holds its bands in the order in which they are to be shown."""
    codes = (value_of(f"{channel}_CHANNEL", text) for channel in ("RED", "GREEN", "BLUE", "ALPHA"))
    names = [_NAMES[code] for code in codes if code in _NAMES]
    if names[:1] == ["nir"]:
        return "nir", "red", "green"
    return [*names, *(name for name in _USUAL if name not in names)]


def _second_set(main: list[Path], tiles: list[Path]) -> list[Path]:
    """Early products do not list it."""
    if listed := [tile for tile in tiles if tile not in main]:
        return listed
    others = [tile.with_name(tile.name.replace("_RGB_", "_NED_")) for tile in main]
    return others if others != main and others[0].exists() else []


def _form(file: Path, text: str, bands: int, minute: str) -> Form | None:
    kind, rank = ("panchromatic", 1) if bands == 1 else ("multispectral", 2)
    if "PMS" in (value_of("SPECTRAL_PROCESSING", text) or file.name.upper()):
        kind, rank = "pansharpened", 0
    acquisition = value_of("SOURCE_ID", text) or minute
    return Form(f"Airbus {acquisition}", kind, rank) if acquisition else None
