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
from mmrs.files import walk
from mmrs.geometry import Georeference
from mmrs.imagery.bands import RGB
from mmrs.imagery.deliveries.listing import Listing, on_disk
from mmrs.imagery.deliveries.product import Part, Product
from mmrs.imagery.header import read_header

MOST_TILES = 50_000
_WORLD = 2 * math.pi * 6378137  # metres, in Web Mercator
_SIDES, _ZOOMS = ((256, 256), (512, 512)), range(10, 25)
_POLAR = 0.1  # of the map's height, which is beyond 81 degrees
_NAMED = re.compile(r"(?:.*[-_])?(\d+)-(\d+)-(\d\d)\.\w+")
_FILED = re.compile(r"(\d\d)/(\d+)/(\d+)\.(?:png|jpe?g|webp)", re.I)
_ZOOMS_NAME = re.compile(r"zoom-(\d\d(?:\+\d\d)*)")  # of a scene that is not just the finest zoom
_MOST_COARSER = 2  # zooms, for ground that has no finer tile

Levels = dict[int, dict[Path, tuple[int, int]]]  # each zoom's tiles, with their x and y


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


def tile_folders(listing: Listing) -> Iterator[Product]:
    """Yield a scene for each folder of ZOOM/X/Y pictures, which shows each place at its best."""
    for folder, levels in _levels(listing.files).items():
        zooms, unread = _choose_zooms(levels)
        finest = max(int(each.name) for each in on_disk(folder) if _is_zoom_folder(each))
        path = folder if zooms == [finest] else folder / f"zoom-{'+'.join(map(str, zooms))}"
        if product := _product(path, folder, levels, zooms):
            product.extras = [f for f in listing.under(folder) if _is_in_a_level(f, folder)]
            others = ", ".join(str(zoom) for zoom in sorted(levels.keys() - {*zooms, *unread}))
            read = f"{folder}: read at zoom {', '.join(map(str, zooms))}"
            if others:
                product.notes = [f"{read}; set aside, as the same ground: zoom {others}"]
            if unread:
                coarse = ", ".join(map(str, unread))
                product.losses = [
                    f"{read}; not read, as too coarse, the other ground of zoom {coarse}"
                ]
            yield product


def tiles_at(path: Path) -> Product | None:
    """Return the scene that `tile_folders` calls by this path. A folder's is its finest zoom."""
    named = _ZOOMS_NAME.fullmatch(path.name)
    folder = path.parent if named else path
    present = sorted(int(each.name) for each in on_disk(folder) if _is_zoom_folder(each))
    zooms = list(map(int, named[1].split("+"))) if named else present[-1:]
    files = [f for zoom in zooms if zoom in present for f in walk(folder / str(zoom), set())]
    levels = _levels(sorted(files)).get(folder, {})
    return _product(path, folder, levels, zooms) if zooms and set(zooms) == set(levels) else None


def _is_zoom_folder(path: Path) -> bool:
    return bool(re.fullmatch(r"\d\d", path.name)) and any(path.glob("*/*"))


def _is_in_a_level(file: Path, folder: Path) -> bool:
    return len(file.parts) == len(folder.parts) + 3 and file.parts[-3].isdecimal()


def _levels(files: Sequence[Path]) -> dict[Path, Levels]:
    found: dict[Path, Levels] = defaultdict(lambda: defaultdict(dict))
    for file in files:
        filed = _FILED.fullmatch("/".join(file.parts[-3:]))
        if filed and _is_a_tile(*(numbers := tuple(map(int, filed.groups())))):
            found[file.parents[2]][numbers[0]][file] = numbers[1], numbers[2]
    return found


def _choose_zooms(levels: Levels) -> tuple[list[int], list[int]]:
    """Return those to read, the best first, and those with further ground that are too coarse.

    The zoom with most tiles sets the scale. Another is read if it has ground that those lack.
    """
    zooms, unread = [max(levels, key=lambda zoom: (len(levels[zoom]), zoom))], list[int]()
    finer = sorted(zoom for zoom in levels if zoom > zooms[0])
    for zoom in [*finer, *sorted((zoom for zoom in levels if zoom < zooms[0]), reverse=True)]:
        tiles = set(levels[zoom].values())
        for other in [*zooms, *unread]:
            up, down = max(other - zoom, 0), max(zoom - other, 0)
            theirs = {(x >> up, y >> up) for x, y in levels[other].values()}
            tiles = {(x, y) for x, y in tiles if (x >> down, y >> down) not in theirs}
        if tiles:
            (zooms if zoom >= zooms[0] - _MOST_COARSER else unread).append(zoom)
    return zooms, unread


def _product(path: Path, folder: Path, levels: Levels, zooms: list[int]) -> Product | None:
    files = [file for zoom in zooms for file in levels[zoom]]
    with suppress(UserError):  # a damaged tile is reported when the scene is opened
        if not (header := read_header(files[0])) or header.size not in _SIDES:
            return None
    if len(files) > MOST_TILES:
        raise UserError(
            f"{folder} has {len(files):,} tiles at zoom {zooms[0]}, and the limit is "
            f"{MOST_TILES:,}. Pack them as MBTiles, which has none."
        )
    # gdal2tiles counts rows from the south, and says so with this file.
    is_from_south = (folder / "tilemapresource.xml").exists()
    grids = {
        file: _grid(zoom, x, 2**zoom - 1 - y if is_from_south else y)
        for zoom in zooms
        for file, (x, y) in levels[zoom].items()
    }
    return Product(path, [Part(files, RGB)], nodata=0, grids=grids)
