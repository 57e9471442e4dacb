"""The tiles of a web map, which their numbers place."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mmrs.errors import UserError
from mmrs.geometry import Georeference
from mmrs.imagery.bands import RGB
from mmrs.imagery.deliveries.product import Part, Product
from mmrs.imagery.header import read_header

MOST_TILES = 50_000
_WORLD = 2 * math.pi * 6378137  # metres, in Web Mercator
_SIDES, _ZOOMS = ((256, 256), (512, 512)), range(10, 25)
_POLAR = 0.1  # of the map's height, which is beyond 81 degrees
_NAMED = re.compile(r"(?:.*[-_])?(\d+)-(\d+)-(\d\d)\.\w+")
_FILED = re.compile(r"(\d\d)/(\d+)/(\d+)\.(?:png|jpe?g|webp)", re.I)


def _is_a_tile(zoom: int, x: int, y: int) -> bool:
    """Small numbers only count something: they would lie in the Arctic Ocean."""
    return zoom in _ZOOMS and x < 2**zoom and _POLAR < y / 2**zoom < 1 - _POLAR


def _grid(zoom: int, x: int, y: int) -> Any:
    """Return the transform of a tile, as if it were one pixel."""
    from rasterio import Affine

    side = _WORLD / 2**zoom
    return Affine(side, 0, x * side - _WORLD / 2, 0, -side, _WORLD / 2 - y * side)


def place_by_name(path: Path, size: tuple[int, int]) -> Georeference | None:
    """Return the place of a picture called X-Y-ZOOM, as OpenAerialMap's are."""
    if size not in _SIDES or not (named := _NAMED.fullmatch(path.name)):
        return None
    x, y, zoom = map(int, named.groups())
    if not (_is_a_tile(zoom, x, y) and find_spec("rasterio")):
        return None
    from rasterio import CRS, Affine

    return Georeference(*size, _grid(zoom, x, y) @ Affine.scale(1 / size[0]), CRS.from_epsg(3857))


def tile_folders(files: Sequence[Path]) -> Iterator[Product]:
    """Yield the finest zoom of each folder of ZOOM/X/Y pictures."""
    found: dict[Path, dict[Path, tuple[int, ...]]] = defaultdict(dict)
    for file in files:
        filed = _FILED.fullmatch("/".join(file.parts[-3:]))
        if filed and _is_a_tile(*(numbers := tuple(map(int, filed.groups())))):
            found[file.parents[2]][file] = numbers
    for folder, tiles in found.items():
        zoom = max(tiles.values())[0]
        own = {file: numbers[1:] for file, numbers in tiles.items() if numbers[0] == zoom}
        with suppress(UserError):  # a damaged tile is reported when the scene is opened
            if not (header := read_header(next(iter(own)))) or header.size not in _SIDES:
                continue
        if len(own) > MOST_TILES:
            raise UserError(
                f"{folder} has {len(own):,} tiles at zoom {zoom}, and the limit is {MOST_TILES:,}. "
                "Pack them as MBTiles, which has none."
            )
        # gdal2tiles counts rows from the south, and says so with this file.
        last = 2**zoom - 1 if (folder / "tilemapresource.xml").exists() else None
        grids = {f: _grid(zoom, x, y if last is None else last - y) for f, (x, y) in own.items()}
        levels = (f for f in files if f.parents[2:3] == (folder,) and f.parts[-3].isdecimal())
        yield Product(folder, [Part(list(own), RGB)], "", 0, list(levels), grids)
