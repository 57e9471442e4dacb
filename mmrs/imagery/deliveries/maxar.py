"""Maxar: an order of tiled images with their metadata, or Analysis-Ready Data (ARD)."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from mmrs.imagery.deliveries.listing import Listing, is_image, listed_files, text_of, value_of
from mmrs.imagery.deliveries.product import Form, Part, Product

NOT_IMAGERY = (
    r".*-BROWSE\.JPG|.*_(?:ORDER|PRODUCT|PIXEL|STRIP|TILE|SEAMLINES)_SHAPE\.shp"
    r"|\d{12}_\d\d_LAYOUT\.JPG"
    r"|[0-9A-F]{16}-(?:.*-mask|clouds|.*-shadows|water|healthy-vegetation|.*-(?:flare|saturation))\.\w+"
)
MAY_NAME_A_PRODUCT = r"[0-9A-F]{16}-(?:visual|ms|pan)\.tif"
_METADATA = re.compile(r"(.+)\.(TIL|IMD)|(\d\d[A-Z]{3}\d{8}-\w{4}-\w+_P\d{3})\.(XML)", re.I)
_ARD_IMAGE = re.compile(r"([0-9A-F]{16})-(visual|ms|pan)\.tif", re.I)
_NAMES = {
    "C": "coastal", "B": "blue", "G": "green", "Y": "yellow", "R": "red", "RE": "rededge",
    "N": "nir", "N2": "nir09", "P": "pan",
}  # fmt: skip
_ARD_BANDS = {
    1: ("pan",),
    4: ("blue", "green", "red", "nir"),
    8: ("coastal", "blue", "green", "yellow", "red", "rededge", "nir", "nir09"),
}


def maxar_order(listing: Listing) -> Iterator[Product]:
    """A .TIL file lists the tiles, and an .IMD file the bands. An .XML file repeats both."""
    found: dict[Path, dict[str, Path]] = defaultdict(dict)
    for named, file in listing.named(_METADATA):
        found[file.with_name(file.stem.upper())][(named[2] or named[4]).upper()] = file
    for own in found.values():
        path = next(own[kind] for kind in ("TIL", "IMD", "XML") if kind in own)
        tiling = text_of(own.get("TIL") or own.get("XML") or path)
        about = text_of(own.get("IMD") or own.get("XML") or path)
        names = re.findall(r'filename\s*(?:=\s*"|>)([^"<]+)', tiling, re.I)
        if not (tiles := listed_files(path, names, listing) or _tiles_by_name(path, listing)):
            continue
        codes = re.findall(r"(?:BEGIN_GROUP = |<)BAND_(\w+)", about)
        bands = [_NAMES.get(code, code) for code in codes]
        if value_of("bandId", about) in ("RGB", "NRG"):  # a picture, in the order that it is shown
            bands = [_NAMES[code] for code in value_of("bandId", about)]
        acquired_at = value_of("firstLineTime|earliestAcqTime", about)
        columns, rows = (
            map(int, re.findall(rf"UL{axis}Offset\s*[=>]\s*(-?\d{{1,9}})", tiling, re.I))
            for axis in ("Col", "Row")
        )
        yield Product(
            path,
            [Part(tiles, bands)],
            acquired_at,
            nodata=0,
            folders=[path.parent, *_order_folder(path, listing)],
            form=_form(path, about, bands, acquired_at),
            corners=dict(zip(tiles, zip(columns, rows, strict=False), strict=False)),
        )


def _tiles_by_name(metadata: Path, listing: Listing) -> list[Path]:
    start = metadata.with_name(re.split("[-_]", metadata.stem)[0] or "-")
    images = filter(is_image, listing.beginning(start))
    return [file for file in images if re.sub(r"_R\d+C\d+", "", file.stem) == metadata.stem]


def _order_folder(metadata: Path, listing: Listing) -> list[Path]:
    order = re.search(r"\d{9,12}_\d\d", metadata.name)
    above = metadata.parent.parent
    return [above] if order and listing.beginning(above / f"{order[0]}_README") else []


def _form(metadata: Path, about: str, bands: list[str], acquired_at: str) -> Form | None:
    kind, rank = ("panchromatic", 1) if bands == ["pan"] else ("multispectral", 2)
    if re.search(r"-S\d[A-Z]{2}", metadata.name) or value_of("panSharpenAlgorithm", about) not in (
        "",
        "None",
    ):
        kind, rank = "pansharpened", 0
    elif bands and bands[0].startswith("S"):
        kind, rank = "short-wave infrared", 3
    # The short-wave image has a catalogue number of its own, so the order's part says more.
    part = re.search(r"\d{9,12}_\d\d_P\d{3}", metadata.name)
    acquisition = part[0] if part else value_of("CatId", about) or acquired_at[:16]
    return Form(f"Maxar {acquisition}", kind, rank) if acquisition else None


def maxar_ard(listing: Listing) -> Iterator[Product]:
    """The pansharpened visual image is preferred, and then the multispectral one."""
    for image, file in listing.named(_ARD_IMAGE):
        item, kind = file.with_name(f"{image[1]}.json"), image[2].lower()
        stated = re.search(r'"datetime"\s*:\s*"([^"]*)', text_of(item))
        yield Product(
            file,
            [Part([file], usual_names={} if kind == "visual" else _ARD_BANDS)],
            stated[1] if stated else "",
            extras=[item],
            form=Form(str(item), kind, ("visual", "ms", "pan").index(kind), is_same_ground=True),
        )
