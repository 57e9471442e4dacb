"""The one rule for which of a folder's files are its scenes, in prediction and in training."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmrs.errors import UserError
from mmrs.files import sqlite_uri, walk
from mmrs.geometry import Georeference
from mmrs.imagery.deliveries.makers import MAKERS, NAMES_A_PRODUCT, NOT_IMAGERY
from mmrs.imagery.deliveries.product import Product
from mmrs.imagery.deliveries.web_tiles import tile_folders
from mmrs.text import first_few

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"),
    *(".vrt", ".jp2", ".img", ".ntf", ".nitf", ".mbtiles"),  # only through rasterio
)
PREVIEW_SUFFIX = ".preview.jpg"
_NAMED_IN_A_NOTE = 3


class Delivery(NamedTuple):
    scenes: list[Path]
    taken: set[Path]  # files that are neither scenes nor labels
    notes: list[str]


def find_scenes(files: Sequence[Path]) -> Delivery:
    """A product stands for its files, and a VRT for its pieces: both would show objects twice."""
    images = {
        file
        for file in files
        if (file.name.lower().endswith(IMAGE_SUFFIXES) and not file.name.endswith(PREVIEW_SUFFIX))
        or (file.suffix.lower() == ".gpkg" and "tiles" in geopackage_contents(file))
    }
    notes, pieces = [], set()
    for mosaic in sorted(image for image in images if image.suffix.lower() == ".vrt"):
        with suppress(UserError):  # it is reported when its turn comes, and its pieces are read
            if joined := set(map(os.path.realpath, _whole_pieces(mosaic))):
                notes.append(
                    f"{mosaic.name}: read in place of the {len(joined)} files that it joins"
                )
                pieces |= joined
    taken = {image for image in images if pieces and os.path.realpath(image) in pieces}
    aside, scenes = {file for file in files if NOT_IMAGERY.fullmatch(file.name)}, set()
    listed = set(files)
    for product in _products(files):
        if taken.isdisjoint(own := product.files):
            scenes.add(product.path)
            notes += [f"{product.path.name}: one scene of {len(own):,} files"] if own[1:] else []
        taken.update(own)
        aside.update(listed.intersection(product.extras))
    if names := sorted(file.name for file in aside - taken):
        why = "as masks, browse pictures, footprints or other forms of a scene"
        notes.append(f"Set aside, {why}: {first_few(names, _NAMED_IN_A_NOTE)}")
    return Delivery(sorted(images - taken - aside | scenes), taken | aside, notes)


def _products(files: Sequence[Path]) -> Iterator[Product]:
    if find_spec("rasterio"):
        for find in (*MAKERS, tile_folders):
            yield from find(files)


def product_at(path: Path) -> Product | None:
    """Return the product that `find_scenes` would call by this path."""
    if path.name.lower().endswith(IMAGE_SUFFIXES) and not NAMES_A_PRODUCT.match(path.name):
        return None
    folder = path if path.is_dir() else path.parent
    if not folder.is_dir():
        return None
    return _products_in(
        folder, os.path.abspath(folder), folder.stat().st_mtime_ns, folder == path
    ).get(path)


@lru_cache(maxsize=256)
def _products_in(folder: Path, place: str, modified: int, is_deep: bool) -> dict[Path, Product]:
    """Found once for all the crops of a scene; `place` and `modified` expire the entry."""
    files = walk(folder, set()) if is_deep else folder.iterdir()
    return {product.path: product for product in _products(sorted(files))}


def raster_file(path: Path) -> Path:
    """Return the file that GDAL opens for a scene."""
    return product.vrt if (product := product_at(path)) else path


def stored_file(path: Path) -> Path:
    """Return a file of a scene's pixels, by which it is told from others wherever it lies."""
    return product.files[0] if (product := product_at(path)) else path


def geopackage_contents(file: Path) -> set[str]:
    """Return the kinds of its tables, such as 'tiles' and 'features', or none if it is damaged."""
    uri = sqlite_uri(file.absolute()) + "?immutable=1"
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as database:
        return {kind for (kind,) in database.execute("SELECT data_type FROM gpkg_contents")}
    return set()


def _whole_pieces(mosaic: Path) -> Iterator[Path]:
    """Yield the sources of a VRT that lie inside it, to within a pixel."""
    if not find_spec("rasterio"):
        return
    from mmrs.imagery.gdal import open_local, vrt_sources

    with open_local(mosaic) as whole:
        size = np.array(whole.shape[::-1])
        frame = Georeference(whole.width, whole.height, whole.transform)
        for source in vrt_sources(mosaic):
            with open_local(source) as piece:
                outline = Georeference(piece.width, piece.height, piece.transform).outline()
                corners = frame.to_pixels(outline)
                if piece.crs == whole.crs and ((corners >= -1) & (corners <= size + 1)).all():
                    yield source
