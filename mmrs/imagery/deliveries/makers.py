"""The layouts in which satellite operators deliver. Each function finds products among files.

A band's name is the maker's code and, after a slash, the common name that STAC gives it.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmrs.imagery.deliveries.product import Part, Product

_FEWEST_BANDS = 3
_METADATA_BYTES = 2**24

_SENTINEL_BAND = re.compile(
    r"(T\d\d[A-Z]{3}_(\d{8}T\d{6}))_(B[01][\dA]|B8A)(?:_(\d\d)m)?\.(jp2|tif)", re.I
)
_SENTINEL_NAMES = {
    "B02": "blue", "B03": "green", "B04": "red", "B08": "nir", "B05": "rededge1",
    "B06": "rededge2", "B07": "rededge3", "B8A": "nir08", "B11": "swir16", "B12": "swir22",
    "B01": "coastal", "B09": "nir09", "B10": "cirrus",
}  # fmt: skip
_LANDSAT_ID = r"L([CETO])0[4-9]_L[12][A-Z]{2}_\d{6}_(\d{8})_\d{8}_0[12]_(?:T1|T2|RT)"
_LANDSAT_BAND = re.compile(rf"({_LANDSAT_ID})_(SR_)?B(\d)\.tif", re.I)
_OLI_NAMES = ("coastal", "blue", "green", "red", "nir", "swir16", "swir22")
_TM_NAMES = ("blue", "green", "red", "nir", "swir16", None, "swir22")
_MAXAR_NAMES = {
    "C": "coastal", "B": "blue", "G": "green", "Y": "yellow", "R": "red", "RE": "rededge",
    "N": "nir", "N2": "nir09", "P": "pan",
}  # fmt: skip
_ARD_IMAGE = re.compile(r"([0-9A-F]{16})-(visual|ms|pan)\.tif", re.I)
_ARD_BANDS = ("coastal", "blue", "green", "yellow", "red", "rededge", "nir", "nir09")
# Planet's products and Maxar's ARD go by the name of one of their images.
NAMES_A_PRODUCT = re.compile(r"(\d{7,8}_\d+_.*|[0-9A-F]{16}-(visual|ms|pan))\.tif$", re.I)
# Files that are never a scene or labels, whether or not their product is there.
NOT_IMAGERY = re.compile(
    rf".*_udm2?([_.].*)?|{_LANDSAT_ID}_(QA_|BQA|SR_(QA|ATMOS|CLOUD)|[SV][AZ]A|thumb).*"
    r"|MSK_[A-Z]{6}_.*|.*-BROWSE\.JPG|.*_(ORDER|PRODUCT|PIXEL|STRIP|TILE)_SHAPE\.shp|\d{12}_\d\d_LAYOUT\.JPG"
    r"|[0-9A-F]{16}-(.*-mask|clouds|.*-shadows|water|healthy-vegetation|.*-(flare|saturation))\.\w+",
    re.I,
)


def _text(file: Path) -> str:
    with suppress(OSError), file.open("rb") as content:
        return content.read(_METADATA_BYTES).decode(errors="replace")
    return ""


def _first(pattern: str, text: str, default: str = "") -> str:
    return found[1] if (found := re.search(pattern, text)) else default


def _properties(file: Path) -> dict[str, Any]:
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        return dict(json.loads(_text(file))["properties"])
    return {}


def _beginning(files: Iterable[Path], start: Path) -> list[Path]:
    return [f for f in files if f.name.startswith(start.name) and f.parent == start.parent]


def _inside(files: Iterable[Path], folder: Path) -> list[Path]:
    return [file for file in files if file.parts[: len(folder.parts)] == folder.parts]


def sentinel_2(files: Sequence[Path]) -> Iterator[Product]:
    """Each band at its finest, in a SAFE folder or copied out of one."""
    found: dict[tuple[Path, str], dict[str, tuple[str, Path]]] = defaultdict(dict)
    for file in files:
        if band := _SENTINEL_BAND.fullmatch(file.name):
            safe = next((p for p in file.parents if p.suffix.upper() == ".SAFE"), None)
            own, entry = found[safe or file.with_name(band[1]), band[2]], (band[4] or "", file)
            own[band[3].upper()] = min(own.get(band[3].upper(), entry), entry)
    for (path, acquired_at), own in found.items():
        if len(own) < _FEWEST_BANDS:
            continue
        text = "".join(map(_text, (path if path.is_dir() else path.parent).glob("MTD_MSIL*.xml")))
        # From processing baseline 04.00 on, values have 1,000 added.
        usual = "-1000" if _first(r"_N(\d{4})_", path.name) >= "0400" and not text else "0"
        offset = int(_first(r"_ADD_OFFSET band_id[^>]*>(-?\d{1,9})<", text, usual)) / 10_000
        parts = [
            Part([own[code][1]], [f"{code}/{name}"], 1e-4, offset)
            for code, name in _SENTINEL_NAMES.items()
            if code in own
        ]
        rest = _inside(files, path) if path.is_dir() else _beginning(files, path)
        extras = [f for f in rest if f.suffix.lower() in (".jp2", ".tif", ".jpg", ".png", ".gml")]
        yield Product(path, parts, acquired_at, 0, extras)


def landsat(files: Sequence[Path]) -> Iterator[Product]:
    """The reflective bands of 30 m, from Landsat 4 on."""
    found: dict[Path, list[tuple[re.Match, Path]]] = defaultdict(list)
    for file in files:
        if band := _LANDSAT_BAND.fullmatch(file.name):
            found[file.with_name(band[1])].append((band, file))
    for path, bands in found.items():
        text, parts = _text(Path(f"{path}_MTL.txt")), []
        for band, file in sorted(bands, key=lambda each: each[0][5]):
            sensor, day, is_surface, number = band.groups()[1:]
            names = dict(enumerate(_OLI_NAMES if sensor.upper() in "CO" else _TM_NAMES, 1))
            scale, offset = (
                float(
                    _first(
                        rf"REFLECTANCE_{key}_BAND_{number} = (-?\d\.\d+(?:[eE]-\d\d)?)", text, usual
                    )
                )
                for key, usual in zip(
                    ("MULT", "ADD"), ("2.75e-5", "-0.2") if is_surface else ("1", "0"), strict=True
                )
            )
            if name := names.get(int(number)):
                parts.append(Part([file], [f"B{number}/{name}"], scale, offset))
        if len(parts) >= _FEWEST_BANDS:
            acquired_at = day + _first(r'SCENE_CENTER_TIME = "?([\d:]{8})', text)
            extras = [
                f for f in _beginning(files, path) if f.suffix.lower() in (".tif", ".jpeg", ".jpg")
            ]
            yield Product(path, parts, acquired_at, 0, extras)


def planet(files: Sequence[Path]) -> Iterator[Product]:
    """An item's surface reflectance, or else its other analytic or its visual asset."""
    for file in (file for file in files if file.name.endswith("_metadata.json")):
        item = file.with_name(file.name.removesuffix("metadata.json"))
        if "item_type" not in (facts := _properties(file)):
            continue
        rasters = [f for f in _beginning(files, item) if f.suffix.lower() == ".tif"]
        if images := [each for each in rasters if not NOT_IMAGERY.fullmatch(each.name)]:
            best = min(
                images,
                key=lambda f: ("_sr" not in f.name.lower(), "analytic" not in f.name.lower()),
            )
            part = Part([best], scale=1e-4 if "_sr" in best.name.lower() else 1)
            yield Product(best, [part], str(facts.get("acquired", "")), None, [file, *rasters])


def maxar_tiles(files: Sequence[Path]) -> Iterator[Product]:
    """A .TIL file lists the tiles, and the .IMD file beside it the bands and the time."""
    for file in (file for file in files if file.suffix.upper() == ".TIL"):
        tiles = _beside(file, re.findall(r'filename\s*=\s*"([^"]+)"', _text(file)))
        text = _text(file.with_suffix(".IMD" if file.suffix.isupper() else ".imd"))
        codes = re.findall(r"BEGIN_GROUP = BAND_(\w+)", text)
        names = [_MAXAR_NAMES.get(code, code) for code in codes]
        acquired_at = _first(r"(?:firstLineTime|earliestAcqTime) = ([^;]+);", text)
        if tiles:
            yield Product(file, [Part(tiles, names)], acquired_at, 0)


def maxar_ard(files: Sequence[Path]) -> Iterator[Product]:
    """The pansharpened visual image, or else the multispectral or panchromatic one."""
    found: dict[Path, dict[str, Path]] = defaultdict(dict)
    for file in files:
        if image := _ARD_IMAGE.fullmatch(file.name):
            found[file.with_name(f"{image[1]}.json")][image[2].lower()] = file
    for item, own in found.items():
        kind = next(kind for kind in ("visual", "ms", "pan") if kind in own)
        part = Part([own[kind]], _ARD_BANDS if kind == "ms" else ())
        acquired_at = str(_properties(item).get("datetime", ""))
        yield Product(own[kind], [part], acquired_at, None, [item, *own.values()])


def dimap(files: Sequence[Path]) -> Iterator[Product]:
    """Pleiades, SPOT and Pleiades Neo, which keeps three bands in a second set of files."""
    for file in (f for f in files if re.fullmatch(r"DIM_.*\.XML", f.name, re.I)):
        text = _text(file)
        tiles = _beside(file, re.findall(r'<DATA_FILE_PATH\s+href="([^"]+)"', text))
        if not (main := [tile for tile in tiles if "_NED_" not in tile.name]):
            continue
        count = int(_first(r"<NBANDS>(\d)<", text, "0")) if "_RGB_" not in main[0].name else 3
        colours = (
            ("nir", "red", "green")
            if "<RED_CHANNEL>B3<" in text
            else ("red", "green", "blue", "nir")
        )
        parts = [Part(main, ["pan"] if count == 1 else colours[:count])]
        others = [tile.with_name(tile.name.replace("_RGB_", "_NED_")) for tile in main]
        if others != main and (others[0] in tiles or others[0].exists()):
            parts.append(Part(others, ("nir", "rededge", "coastal")))
        acquired_at = _first(r"<IMAGING_DATE>([\d-]{10})", text) + _first(
            r"<IMAGING_TIME>([^<]+)", text
        )
        extras = [
            each
            for each in _inside(files, file.parent.parent)
            if each.name.upper().startswith(("PREVIEW_", "ICON_", "LOGO."))
            or each.parent == file.with_name("MASKS")
        ]
        yield Product(file, parts, acquired_at, 0, extras)


def _beside(file: Path, names: Iterable[str]) -> list[Path]:
    """Only the last part of each name is used, so that none leads to a URL or another folder."""
    lasts = (re.split(r"[\\/]", name)[-1] for name in names)
    return [file.parent / name for name in dict.fromkeys(lasts) if name.isprintable()]


MAKERS = (sentinel_2, landsat, planet, maxar_tiles, maxar_ard, dimap)
