"""Landsat: a file for each band, and an MTL file as text, XML or JSON."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from mmrs.imagery.deliveries.listing import (
    Listing,
    is_image,
    number_of,
    on_disk,
    text_of,
    value_of,
)
from mmrs.imagery.deliveries.product import FEWEST_BANDS, VENDOR_FOLDER, Part, Product

# As the collections name a scene, and as it was named before them.
_ID = r"L[CEMTO]0\d_L[12][A-Z]{2}_\d{6}_(\d{8})_\d{8}_0[12]_(?:T1|T2|RT)|L[CEMTO]\d{14}[A-Z]{3}\d\d"
NOT_IMAGERY = rf"(?:{_ID})_(?:QA_|BQA|SR_(?:QA|ATMOS|CLOUD)|[SV][AZ]A|thumb).*"
_BAND = re.compile(r"(?P<start>L.+?)_(?P<surface>SR_)?B0?(?P<number>\d)\.tiff?", re.I)
_MTL = re.compile(r"(.*)_MTL\.(?:txt|xml|json)", re.I)
_OLI = ("coastal", "blue", "green", "red", "nir", "swir16", "swir22")
_TM = ("blue", "green", "red", "nir", "swir16", None, "swir22")
_MSS = ("green", "red", "nir08", "nir09")


def landsat(listing: Listing) -> Iterator[Product]:
    """The reflective bands, without the panchromatic one."""
    found: dict[Path, list[tuple[re.Match, Path]]] = defaultdict(list)
    for band, file in listing.named(_BAND):
        found[file.with_name(band["start"])].append((band, file))
    metadata_in = cache(_metadata_in)
    for path, bands in found.items():
        metadata, is_id = metadata_in(path.parent), re.fullmatch(_ID, path.name, re.I)
        # An archive may have renamed the bands, and kept their scene's metadata.
        scene = path.name.upper() if is_id or len(metadata) != 1 else next(iter(metadata))
        if not (named := re.fullmatch(_ID, scene)):
            continue
        text = text_of(metadata[scene]) if scene in metadata else ""
        has_surface = any(band["surface"] for band, _ in bands)
        numbered = {
            int(b["number"]): file for b, file in bands if has_surface == bool(b["surface"])
        }
        parts = [
            Part(
                [numbered[number]],
                [f"B{number}/{name}"],
                *_scaling(scene, text, has_surface, number),
            )
            for number, name in _band_names(scene).items()
            if name and number in numbered
        ]
        if len(parts) >= FEWEST_BANDS:
            day = named[1] or value_of("DATE_ACQUIRED", text)
            yield Product(
                path,
                parts,
                day and day + value_of("SCENE_CENTER_TIME", text)[:8],
                nodata=0,
                extras=list(filter(is_image, listing.beginning(path))),
                folders=[path.parent] if text else [],
            )


def _metadata_in(folder: Path) -> dict[str, Path]:
    files = [*on_disk(folder / VENDOR_FOLDER), *on_disk(folder)]
    return {named[1].upper(): file for file in files if (named := _MTL.fullmatch(file.name))}


def _band_names(scene: str) -> dict[int, str | None]:
    sensor, satellite = scene[1], int(scene[2:4] if "_" in scene else scene[2])
    if sensor == "M":
        return dict(enumerate(_MSS, 4 if satellite <= 3 else 1))
    return dict(enumerate(_OLI if sensor in "CO" else _TM, 1))


def _scaling(scene: str, metadata: str, is_surface: bool, number: int) -> tuple[float, float]:
    """A Level 2 file of metadata has the Level 1 values too, under the same keys."""
    scale, offset = (2e-5, -0.1) if scene[1] in "CO" else (1.0, 0.0)
    if is_surface:
        scale, offset = 2.75e-5, -0.2
    group = "LEVEL2_SURFACE_REFLECTANCE_PARAMETERS" if is_surface else "RADIOMETRIC_RESCALING"
    metadata = metadata[max(metadata.find(group), 0) :]
    return (
        number_of(f"REFLECTANCE_MULT_BAND_{number}", metadata, scale),
        number_of(f"REFLECTANCE_ADD_BAND_{number}", metadata, offset),
    )
