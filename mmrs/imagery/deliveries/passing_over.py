"""Files of a delivery that are not scenes, and the notes that name them."""

import json
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from mmrs.imagery.deliveries import airbus, landsat, maxar, planet
from mmrs.imagery.deliveries.listing import IMAGE_SUFFIXES, Listing, is_image, text_of
from mmrs.imagery.deliveries.product import VENDOR_FOLDER, Product, raster_place
from mmrs.text import first_few

# Files that are never a scene or labels, whether or not their product is there.
NOT_IMAGERY = re.compile(
    "|".join([*(m.NOT_IMAGERY for m in (airbus, landsat, maxar, planet)), r"MSK_[A-Z]{6}_.*"]), re.I
)
_ARCHIVE = re.compile(r".*\.(zip|tar|tgz|tar\.gz|tar\.bz2|tar\.xz|7z|rar)", re.I)
_UNREAD_RASTER = re.compile(
    r".*\.(ecw|sid|j2k|jpx|jfif|jxl|heic|avif|gif|dng|iiq|nc|hdf|h5|bil|bsq|bip|pix|tif\.gz)", re.I
)
_JSON, _NAMED = re.compile(r".*\.json", re.I), 10
_MOST_BESIDE_AN_ITEM = 100  # files; in a longer folder, JSON files are labels


def note(reason: str, files: Iterable[Path], most: int = _NAMED) -> list[str]:
    """One note that names these files, or none if there are none."""
    names = sorted(set(map(str, files)))
    return [f"{reason}: {first_few(names, most)}"] if names else []


def unread_files(listing: Listing) -> list[str]:
    """Notes on the files that may hold imagery, in a form that is not read."""
    archives = [file for _, file in listing.named(_ARCHIVE) if _may_hold_images(file)]
    rasters = [file for _, file in listing.named(_UNREAD_RASTER)]
    return [
        *note("Not read, since an archive must be unpacked first", archives),
        *note("Not read, since their format must be converted, as by gdal_translate", rasters),
    ]


def _may_hold_images(archive: Path) -> bool:
    with suppress(OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        with zipfile.ZipFile(archive) as content:
            names = content.namelist()
        return any(
            name.lower().endswith(IMAGE_SUFFIXES)
            or _ARCHIVE.fullmatch(name)
            or _UNREAD_RASTER.fullmatch(name)
            for name in names
        )
    return True


def catalogued_previews(listing: Listing) -> Iterator[Path]:
    """Yield the pictures that a STAC item beside them calls a thumbnail or an overview."""
    for _, file in listing.named(_JSON):
        beside = listing.in_folder(file.parent)
        if len(beside) > _MOST_BESIDE_AN_ITEM or not any(map(_may_be_a_map, beside)):
            continue
        if '"stac_version"' in (text := text_of(file)):
            with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
                for key, asset in json.loads(text)["assets"].items():
                    roles = {key, *asset.get("roles", ())}
                    name = asset["href"].rpartition("/")[2]
                    if roles & {"thumbnail", "overview"} and not roles & {"data", "visual"}:
                        yield from (picture for picture in beside if picture.name == name)


def _may_be_a_map(file: Path) -> bool:
    return file.suffix.lower() in (".tif", ".tiff", ".jp2")


def strays(products: Sequence[Product], images: set[Path], listing: Listing) -> Iterator[Path]:
    """Yield the pictures in a product's folders that its metadata does not list.

    A map stays a scene unless it shows the product's ground, since users keep others there too.
    """
    owners = defaultdict(list)
    for product in products:
        wrappers = [f.parent for f in product.folders if f.name == VENDOR_FOLDER]
        for folder in (*product.folders, *wrappers):
            owners[folder].append(product)
    for folder, own in owners.items():
        is_one_acquisition = len({p.form.acquisition if p.form else p for p in own}) == 1
        for file in (f for f in listing.in_folder(folder) if f in images and is_image(f)):
            if not (place := raster_place(file)):
                continue  # and so its damage is reported
            if not place.is_on_earth or (is_one_acquisition and any(p.shows(place) for p in own)):
                yield file


def has_a_map_above(product: Product, listing: Listing) -> bool:
    """The USGS puts a map that it made of a product above it, which serves if that has no CRS."""
    if product.path.parent.name != VENDOR_FOLDER or (product.place and product.place.is_on_earth):
        return False
    places = map(raster_place, filter(_may_be_a_map, listing.in_folder(product.path.parents[1])))
    return any(place and place.is_on_earth for place in places)
