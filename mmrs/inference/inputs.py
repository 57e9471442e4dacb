"""The image files behind a list of files and folders."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from mmrs.datasets.parsing.predicted import PREVIEW_SUFFIX
from mmrs.errors import UserError
from mmrs.geometry import Georeference
from mmrs.imagery import IMAGE_SUFFIXES
from mmrs.imagery.remote import is_url, public_name


def find_images(inputs: Sequence[str | Path], say: Callable[[str], None]) -> list[str | Path]:
    """Each image once, in the order given. Folders are searched recursively, by name."""
    found: dict[str, str | Path] = {}
    for source in inputs:
        if is_url(source):
            found[str(source)] = source
            continue
        path = Path(source)
        if not os.path.lexists(path):
            raise UserError(
                f"{source} does not exist. Inputs are files, folders, and https:// or s3:// URLs."
            )
        images = _without_vrt_sources(sorted(_walk(path)), say) if path.is_dir() else [path]
        if not images:
            raise UserError(f"{path} holds no image ({', '.join(IMAGE_SUFFIXES)}).")
        for image in images:
            found.setdefault(os.path.realpath(image), image)
    return list(found.values())


def source_name(source: str | Path) -> str:
    """A file name that is not valid text could not be written to any output."""
    return os.fsencode(public_name(source)).decode(errors="replace")


def distinct_names(sources: Sequence[str | Path]) -> list[str]:
    """Return their names, numbered where URLs differ only in the query, which is never shown."""
    names, seen = [], Counter[str]()
    for name in map(source_name, sources):
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names


def _walk(root: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise UserError(f"{error.filename}: cannot list the folder ({error.strerror}).")

    visited = set()
    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        if os.path.realpath(folder) in visited:  # a link that leads back
            subfolders.clear()
            continue
        visited.add(os.path.realpath(folder))
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        for name in names:
            is_image = name.lower().endswith(IMAGE_SUFFIXES)
            if is_image and not name.startswith(".") and not name.endswith(PREVIEW_SUFFIX):
                yield Path(folder, name)


def _without_vrt_sources(images: list[Path], say: Callable[[str], None]) -> list[Path]:
    """A mosaic stands for its pieces. Reading both would put every object on the map twice."""
    mosaics = [image for image in images if image.suffix.lower() == ".vrt"]
    if not mosaics or not find_spec("rasterio"):
        return images
    listed, pieces = set(map(os.path.realpath, images)), set()
    for mosaic in mosaics:
        with suppress(UserError):  # it is reported when its turn comes, and its pieces are read
            if own := listed.intersection(map(os.path.realpath, _whole_pieces(mosaic))):
                say(f"{mosaic}: read in place of the {len(own)} files that it joins")
                pieces |= own
    return [image for image in images if os.path.realpath(image) not in pieces]


def _whole_pieces(mosaic: Path) -> Iterator[Path]:
    """The sources of a VRT that lie inside it, to within a pixel."""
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
