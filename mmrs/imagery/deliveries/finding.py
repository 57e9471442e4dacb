"""The one rule for which of a folder's files are its scenes, in prediction and in training."""

import os
import re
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
from mmrs.imagery.deliveries import maxar, planet
from mmrs.imagery.deliveries.airbus import dimap
from mmrs.imagery.deliveries.forms import Chooser, other_forms
from mmrs.imagery.deliveries.landsat import landsat
from mmrs.imagery.deliveries.listing import Listing, is_image, on_disk
from mmrs.imagery.deliveries.passing_over import (
    NOT_IMAGERY,
    catalogued_previews,
    has_a_map_above,
    note,
    strays,
)
from mmrs.imagery.deliveries.product import UNKNOWN_OFFSET, Product
from mmrs.imagery.deliveries.sentinel import ESA_START, sentinel_2
from mmrs.imagery.deliveries.web_tiles import tile_folders, tiles_at

PREVIEW_SUFFIX = ".preview.jpg"
_MAKERS = (sentinel_2, landsat, planet.planet, maxar.maxar_order, maxar.maxar_ard, dimap)
# Planet's products and Maxar's ARD go by the name of one of their images.
_MAY_NAME_A_PRODUCT = re.compile(f"{planet.MAY_NAME_A_PRODUCT}|{maxar.MAY_NAME_A_PRODUCT}", re.I)
_LISTS_IMAGES = re.compile(r"DIM_.*\.XML|.*\.TIL", re.I)
_FEW = 3  # names in a note on what is surely no loss


class Delivery(NamedTuple):
    scenes: list[Path]  # with every form of an acquisition, until `one_form_each`
    taken: set[Path]  # files that are neither scenes nor labels
    notes: list[str]
    losses: list[str]  # notes on what is not read, and may show objects that no scene does
    products: list[Product]  # among the scenes


def find_scenes(files: Sequence[Path], with_every_form: bool = False) -> Delivery:
    """A product stands for its files, and a VRT for its pieces: both would show objects twice."""
    listing = Listing(files)
    images = {
        file
        for file in files
        if (is_image(file) and not file.name.endswith(PREVIEW_SUFFIX))
        or (file.suffix.lower() == ".gpkg" and "tiles" in geopackage_contents(file))
    }
    taken, notes = _pieces_of_vrts(images)
    found = [*_products(listing), *(tile_folders(listing) if find_spec("rasterio") else ())]
    replaced = {each for each in found if has_a_map_above(each, listing)}
    empty = {each for each in found if not any(map(os.path.lexists, each.files))} - replaced
    unread = replaced | empty
    products = [each for each in found if each not in unread and taken.isdisjoint(each.files)]
    taken.update(file for each in found if each not in unread for file in each.files)
    aside = {file for _, file in listing.named(NOT_IMAGERY)} | set(catalogued_previews(listing))
    aside |= {file for each in found for file in each.extras}.intersection(files)
    aside |= {file for each in replaced for file in each.files}.intersection(files)
    described = [each for each in found if each not in empty]
    unlisted = set(strays(described, images - taken - aside, listing))

    joined = [each for each in products if len(each.files) > 1][:_FEW]
    notes += [f"{p.path.absolute().name}: one scene of {len(p.files):,} files" for p in joined]
    notes += [text for each in products for text in each.notes]
    why = "Set aside, as masks, browse pictures, footprints or other forms of a scene"
    notes += note(why, (Path(file.name) for file in aside - taken), _FEW)
    notes += note("Set aside, as pictures that their folder's product does not list", unlisted)
    notes += note(f"Sentinel-2 {UNKNOWN_OFFSET}", (p.path for p in products if p.lacks_offset))
    losses = note(
        "Not read, since none of the images that they list is there", (p.path for p in empty)
    )
    indexes = {file for _, file in listing.named(_LISTS_IMAGES)} - {each.path for each in found}
    losses += note("Not read, since they list no image; any beside them is read by itself", indexes)
    losses += [text for each in products for text in each.losses]
    scenes = sorted(images - taken - aside - unlisted | {each.path for each in products})
    delivery = Delivery(scenes, taken | aside | unlisted, notes, losses, products)
    if with_every_form:
        return delivery
    left_out, said = one_form_each(products)
    return delivery._replace(scenes=[s for s in scenes if s not in left_out], notes=notes + said)


def one_form_each(
    products: Sequence[Product], choose: Chooser | None = None
) -> tuple[set[Path], list[str]]:
    """Return the scenes to leave out since another form of them is read, and a note on those."""
    others = {product.path for product in other_forms(products, choose)}
    why = "Set aside, as another form of an acquisition that is read; pass one to read it instead"
    return others, note(why, others, _FEW)


def _products(listing: Listing) -> Iterator[Product]:
    if find_spec("rasterio"):
        for find in _MAKERS:
            yield from find(listing)


def product_at(path: Path) -> Product | None:
    """Return the product that `find_scenes` would call by this path."""
    if is_image(path) and not _MAY_NAME_A_PRODUCT.fullmatch(path.name):
        return None
    folder = path if path.is_dir() else path.parent
    if not folder.is_dir():
        return None
    state = os.path.abspath(folder), folder.stat().st_mtime_ns
    if product := _products_in(folder, state, is_deep=folder == path).get(path):
        return product
    if folder != path and (os.path.lexists(path) or is_image(path)):
        return None
    if product := _tiles_at(path, state):
        return product
    # Bands of several scenes, in a folder for each resolution.
    is_sentinel = ESA_START.fullmatch(path.name)
    return _products_in(folder, state, is_deep=True).get(path) if is_sentinel else None


@lru_cache(maxsize=256)
def _products_in(folder: Path, state: object, is_deep: bool) -> dict[Path, Product]:
    """Found once for all the crops of a scene; `state` expires the entry."""
    products = list(_products(Listing(walk(folder, set()) if is_deep else on_disk(folder))))
    return {p.other_name: p for p in products if p.other_name} | {p.path: p for p in products}


@lru_cache(maxsize=16)
def _tiles_at(path: Path, state: object) -> Product | None:
    return tiles_at(path) if find_spec("rasterio") else None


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


def _pieces_of_vrts(images: set[Path]) -> tuple[set[Path], list[str]]:
    notes, pieces = [], set()
    for mosaic in sorted(image for image in images if image.suffix.lower() == ".vrt"):
        with suppress(UserError):  # it is reported when its turn comes, and its pieces are read
            if joined := set(map(os.path.realpath, _whole_pieces(mosaic))):
                notes.append(
                    f"{mosaic.name}: read in place of the {len(joined)} files that it joins"
                )
                pieces |= joined
    return {image for image in images if pieces and os.path.realpath(image) in pieces}, notes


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
