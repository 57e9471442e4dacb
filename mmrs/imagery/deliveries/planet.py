"""Planet: an item has several assets, each an image of the same ground, and masks."""

import re
from collections.abc import Iterator
from pathlib import Path

from mmrs.imagery.deliveries.listing import Listing, is_image, text_of, value_of
from mmrs.imagery.deliveries.product import Form, Part, Product

NOT_IMAGERY = r".*_udm2?(?:[_.].*)?"
_ASSET = r"(?:[13][AB]_|BGR\w*?_|RGB_|ortho_|basic_)?(?:analytic|visual|pansharp|panchrom|SR[_.])"
_ITEM = r"\d{8}_\d{6}_\w+?|\d{1,8}_(?:\d{7}_)?\d{4}-\d\d-\d\d_\w+?"
_IMAGE = re.compile(rf"({_ITEM})_{_ASSET}.*tiff?", re.I)
_ITEM_METADATA = re.compile(r"(.+)_metadata(?:_clip)?\.json", re.I)
MAY_NAME_A_PRODUCT = rf"(?:\d{{7,8}}_.*|composite.*|.+_{_ASSET}.*)tiff?"
# For a file that does not describe its bands. Its TIFF tags call the first three RGB regardless.
_ANALYTIC_BANDS = {
    3: ("red", "green", "blue"),
    4: ("blue", "green", "red", "nir"),
    5: ("blue", "green", "red", "rededge", "nir"),
    8: ("coastal_blue", "blue", "green_i", "green", "yellow", "red", "rededge", "nir"),
}


def planet(listing: Listing) -> Iterator[Product]:
    """Each image of each item. Surface reflectance is preferred, and then radiance."""
    items = {file.with_name(image[1]): "" for image, file in listing.named(_IMAGE)}
    for named, file in listing.named(_ITEM_METADATA):
        if value_of("item_type|item_ids", text := text_of(file)) or named[1] == "composite":
            items[file.with_name(named[1])] = text
    for item, text in items.items():
        files = [f for start in "_." for f in listing.beginning(item.with_name(item.name + start))]
        pictures = list(filter(is_image, files))
        images = [
            file
            for file in pictures
            if file.suffix.lower().startswith(".tif")
            and not re.fullmatch(NOT_IMAGERY, file.name, re.I)
        ]
        assets = [f for f in images if re.search(f"_{_ASSET}", f.name[len(item.name) :], re.I)]
        xml = "".join(text_of(file) for file in files if re.search(r"_metadata\w*\.xml", file.name))
        for image in assets or images:
            asset = image.stem[len(item.name) :].lower()
            yield Product(
                image,
                [_part(image, asset, text, xml)],
                _acquired(text) or value_of("acquisitionDateTime", xml),
                extras=[*pictures, *(file for file in files if file.suffix.lower() == ".json")],
                folders=[item.parent] if text or xml else [],
                form=Form(str(item), asset, _rank(asset), is_same_ground=True),
            )


def _acquired(item: str) -> str:
    return found[1] if (found := re.search(r'"acquired"\s*:\s*"([^"]*)', item)) else ""


def _rank(asset: str) -> int:
    kinds = ("_sr", "analytic", "pansharp", "visual")
    return next((rank for rank, kind in enumerate(kinds) if kind in asset), len(kinds))


def _part(image: Path, asset: str, item: str, xml: str) -> Part:
    if "visual" in asset or "panchrom" in asset:
        return Part([image], usual_names={1: ("pan",)})
    # Each asset's XML begins with its name. Surface reflectance comes with the radiance's file.
    documents = re.split(r"(?=<\w+:identifier>)", xml)[1:]
    own = next((d for d in documents if _is_asset(value_of("identifier", d), image)), "")
    names = dict(_ANALYTIC_BANDS)
    if value_of("numBands", own) == "3" or value_of("item_type", item) == "PSScene3Band":
        names[4] = (*names[3], "alpha")
    if "_sr" in asset:
        return Part([image], scale=1e-4, usual_names=names)
    coefficients = re.findall(r"reflectanceCoefficient>(\d\.\d+(?:e-\d\d)?)<", own)
    scales = [] if "_dn" in asset or "toar" in asset else list(map(float, coefficients))
    return Part([image], scale=1e-4 if "toar" in asset else scales or 1, usual_names=names)


def _is_asset(identifier: str, image: Path) -> bool:
    return bool(identifier) and bool(re.match(re.escape(identifier) + r"(_(?!8b)|\.)", image.name))
