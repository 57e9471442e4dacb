"""Sentinel-2: a file for each band, in ESA's tree or as an archive or a user has laid them out."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from mmrs.errors import UserError
from mmrs.imagery.deliveries.listing import (
    Listing,
    is_image,
    number_of,
    on_disk,
    text_of,
    value_of,
)
from mmrs.imagery.deliveries.product import FEWEST_BANDS, Part, Product

_NAMES = {
    "B02": "blue", "B03": "green", "B04": "red", "B08": "nir", "B05": "rededge1",
    "B06": "rededge2", "B07": "rededge3", "B8A": "nir08", "B11": "swir16", "B12": "swir22",
    "B01": "coastal", "B09": "nir09", "B10": "cirrus",
}  # fmt: skip
_BY_WAVELENGTH = sorted(_NAMES, key=lambda code: code.replace("8A", "08A"))  # as band_id counts
_BAND = re.compile(
    r"(?:(?P<start>.*(?:S2[A-D_]|Sentinel|T\d\d[A-Z]{3}_).*)[_.-])?"
    r"(?P<code>B0[1-9]|B1[0-2]|B8A)(?:_(?P<metres>\d\d)m)?(?:_\(Raw\))?\.(?:jp2|tiff?)",
    re.I,
)
ESA_START = re.compile(r"T\d\d[A-Z]{3}_(\d{8}T\d{6})", re.I)
_RESOLUTION_FOLDER = re.compile(r"R[126]0m", re.I)
_METADATA = re.compile(r"MTD_(MSIL\w+|TL)\.xml|(\w+_)?metadata\.xml|.*\.json", re.I)
_OTHER_LAYERS = re.compile(r"(.*_)?(TCI|SCL|AOT|WVP|PVI|CLD|SNW)(_\d\dm)?\.\w+|thumbnail\..*", re.I)
# From this processing baseline on, values have 1,000 added. It has made every scene since that day.
_FIRST_WITH_OFFSET, _ALWAYS_WITH_OFFSET = "0400", "20220126"


def sentinel_2(listing: Listing) -> Iterator[Product]:
    """Each band at its finest resolution."""
    found: dict[tuple[Path, str], dict[str, tuple[str, Path]]] = defaultdict(dict)
    for band, file in listing.named(_BAND):
        own, entry = found[_top_of(file), band["start"] or ""], (band["metres"] or "", file)
        own[band["code"].upper()] = min(own.get(band["code"].upper(), entry), entry)
    starts_in, metadata_in = defaultdict(list), cache(_metadata_in)
    for top, start in found:
        starts_in[top].append(start)
    for (top, start), own in found.items():
        files = {code: own[code][1] for code in _NAMES if code in own}
        esa_name = ESA_START.fullmatch(start)
        if len(files) < FEWEST_BANDS or not (esa_name or _are_bands(list(files.values()))):
            continue
        first, is_alone = next(iter(files.values())), len(starts_in[top]) == 1
        folders = dict.fromkeys([first.parent, *first.absolute().parents[1 : _depth(first) + 1]])
        texts = (text for folder in folders for text in metadata_in(folder))
        text = "".join(text for text in texts if _is_about(text, start, is_alone))
        offset = _offset(text, top.absolute().name + start, bool(esa_name))
        scale = 1 / (number_of("(?:BOA_)?QUANTIFICATION_VALUE", text, 0) or 10_000)
        offsets = {} if offset == 0 else _stated_offsets(text)
        parts = [
            Part([file], [f"{code}/{_NAMES[code]}"], scale, offsets.get(code, offset or 0) * scale)
            for code, file in files.items()
        ]
        is_own_folder = is_alone and (top != first.parent or not start or _is_safe(top))
        rest = listing.under(top) if top != first.parent else listing.in_folder(top)
        if top == first.parent and not _is_safe(top):  # which may hold anything else too
            rest = listing.beginning(top / start) if start else [f for f in rest if _is_layer(f)]
        elif not is_alone:
            rest = [file for file in rest if file.name.startswith(start)]
        stated = value_of("PRODUCT_START_TIME|SENSING_TIME|timestamp|datetime", text)
        yield Product(
            top if is_own_folder else top / (start or "bands"),
            parts,
            esa_name[1] if esa_name else stated,
            nodata=0,
            extras=[file for file in rest if is_image(file) or file.suffix.lower() == ".gml"],
            folders=[top] if text else [],
            lacks_offset=offset is None,
            other_name=first.with_name(start) if esa_name else None,
        )


def _is_safe(folder: Path) -> bool:
    return folder.suffix.upper() == ".SAFE"


def _is_layer(file: Path) -> bool:
    return bool(_BAND.fullmatch(file.name) or _OTHER_LAYERS.fullmatch(file.name))


def _depth(band: Path) -> int:
    """How many folders above a band's own the top of its product is, whatever that is called."""
    names = [folder.name.upper() for folder in band.absolute().parents[:5]]
    if "GRANULE" in names:
        return names.index("GRANULE") + 1
    safes = [depth for depth, name in enumerate(names) if name.endswith(".SAFE")]
    return safes[0] if safes else int(bool(_RESOLUTION_FOLDER.fullmatch(names[0])))


def _top_of(band: Path) -> Path:
    return band.parents[min(_depth(band), len(band.parents) - 1)]


def _metadata_in(folder: Path) -> list[str]:
    """The product's own file comes first, since it alone states the offset."""
    files = [file for file in on_disk(folder) if _METADATA.fullmatch(file.name)]
    texts = (text_of(file) for file in sorted(files, key=lambda f: f.suffix != ".xml"))
    return [text for text in texts if re.search("S2[A-D]_|sentinel-2|_ADD_OFFSET", text)]


def _is_about(text: str, start: str, is_alone: bool) -> bool:
    """Bands of several scenes may have been copied into one folder, with one scene's metadata."""
    if ESA_START.fullmatch(start):
        tile, time = start.upper().split("_")
        return (tile in text and time[:8] in text) or (is_alone and "S2" not in text)
    return is_alone or bool(start and start in text)


def _stated_offsets(metadata: str) -> dict[str, int]:
    pairs = re.findall(r'_ADD_OFFSET band_id="(\d\d?)"[^>]*>\s*(-?\d{1,9})', metadata)
    return {
        _BY_WAVELENGTH[int(n)]: int(value) for n, value in pairs if int(n) < len(_BY_WAVELENGTH)
    }


def _offset(metadata: str, name: str, has_esa_names: bool) -> float | None:
    """What must be added to a stored value, or None if nothing tells."""
    if value_of("earthsearch:boa_offset_applied", metadata) == "true":
        return 0  # that archive has taken it out of the pixels
    if stated := _stated_offsets(metadata):
        return min(stated.values())
    # Catalogues have also given old scenes names of their own, with N9999 for no baseline.
    named = re.findall(r"_N(0\d\.?\d\d)(?!\d)", f"{metadata} {name}")
    if baseline := value_of("PROCESSING_BASELINE", metadata) or next(iter(named), ""):
        return -1000 if baseline.replace(".", "") >= _FIRST_WITH_OFFSET else 0
    return -1000 if has_esa_names and name[-15:] >= _ALWAYS_WITH_OFFSET else None


def _are_bands(files: Sequence[Path]) -> bool:
    """Sheets of a map are called B02 too, but they are in colour or show different ground."""
    from mmrs.imagery.gdal import open_local

    corners = []
    for file in files:
        with suppress(UserError), open_local(file) as raster:  # damage is reported later
            if raster.count != 1 or not raster.crs:
                return False
            corners.append(raster.bounds)
    (left, bottom, right, top), *others = corners or [(0, 0, 0, 0)]
    return all(
        abs(other.left - left) < (right - left) / 4 and abs(other.top - top) < (top - bottom) / 4
        for other in others
    )
