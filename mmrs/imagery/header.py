"""What a picture file says of itself, without decoding its pixels."""

import os
import struct
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import BmpImagePlugin, Image, JpegImagePlugin, PngImagePlugin, WebPImagePlugin
from PIL import TiffImagePlugin as tiff

from mmrs.errors import UserError
from mmrs.imagery.camera import DAMAGED_TAGS, Camera, read_camera

_ORIENTATION = 274
_GEOTIFF_TAGS = (33550, 33922, 34264, 34735)
_TIE_POINT = 33922
_OWN_TAGS = {
    _TIE_POINT,
    tiff.STRIPOFFSETS,
    tiff.STRIPBYTECOUNTS,
    tiff.TILEOFFSETS,
    tiff.TILEBYTECOUNTS,
}
_CAMERA_TAGS = (271, 700, 34665, 34853)  # its make, XMP, EXIF and GPS
_PNG_BIT_DEPTH_OFFSET = 24

# Opened by class: Image.open would apply Pillow's own pixel limit, which scenes exceed.
_FORMATS: dict[bytes, Callable[[BinaryIO], Image.Image]] = {
    b"\xff\xd8\xff": JpegImagePlugin.JpegImageFile,
    b"\x89PNG": PngImagePlugin.PngImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
    b"RIFF": WebPImagePlugin.WebPImageFile,
}


class TiffTags(NamedTuple):
    corner: tuple[float, float]  # the map coordinates of its one tie point
    others: str  # all that are not about where its bytes are


@dataclass(frozen=True)
class Header:
    format: str
    size: tuple[int, int]  # as stored
    orientation: int
    is_8_bit: bool
    is_georeferenced: bool
    has_alpha: bool = False
    is_grey: bool = False
    is_plain_jpeg: bool = False  # and not CMYK
    camera: Camera | None = None
    tags: TiffTags | None = field(default=None, compare=False)  # of a GeoTIFF with one page

    @property
    def upright_size(self) -> tuple[int, int]:
        return self.size[::-1] if self.orientation in (5, 6, 7, 8) else self.size

    @property
    def is_turned(self) -> bool:
        return self.orientation in range(2, 9)


def damaged(path: Path, cause: object) -> UserError:
    return UserError(f"{path}: the image is truncated or damaged ({cause}). Copy it again.")


def read_header(path: Path) -> Header | None:
    """The header of a JPEG, PNG, BMP, WebP or TIFF, told by content; None for anything else."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise UserError(f"{path}: cannot open the image ({error.strerror}).") from error
    with file:
        start = file.read(32)
        file.seek(0)
        if not start:
            raise damaged(path, "the file is empty")
        try:
            if start.startswith(tuple(tiff.PREFIXES)):
                return _tiff_header(path, file, start)
            for signature, opener in _FORMATS.items():
                if start.startswith(signature):
                    return _picture_header(path, opener(file), start)
        except (OSError, SyntaxError, ValueError, OverflowError, struct.error) as error:
            raise damaged(path, error) from error
    return None


def _picture_header(path: Path, image: Image.Image, start: bytes) -> Header:
    georeferenced, exif = _has_sidecar(path), Image.Exif()
    with suppress(*DAMAGED_TAGS):  # viewers show a picture with broken EXIF as it is stored
        exif.load(image.info.get("exif", b""))  # getexif() would decode a whole PNG
    return Header(
        format=str(image.format),
        size=image.size,
        orientation=1 if georeferenced else exif.get(_ORIENTATION, 1),
        is_8_bit=image.format != "PNG" or start[_PNG_BIT_DEPTH_OFFSET] <= 8,
        is_georeferenced=georeferenced,
        has_alpha=image.has_transparency_data,
        is_grey=image.mode in ("1", "L", "LA", "I", "I;16"),
        is_plain_jpeg=image.format in ("JPEG", "MPO") and image.mode != "CMYK",
        camera=read_camera(exif, image.info.get("xmp"), image.size),
    )


def _tiff_header(path: Path, file: BinaryIO, start: bytes) -> Header:
    # Pillow looks for BigTIFF's mark only where a little-endian file has it.
    first = b"II\x2b\x00" + start[4:16] if 0x2B in start[2:4] else start[:8]
    tags = tiff.ImageFileDirectory_v2(first, prefix=start[:2])
    if tags.next >= path.stat().st_size:
        raise ValueError("it ends before its directory")
    file.seek(tags.next)
    tags.load(file)
    if tiff.IMAGEWIDTH not in tags or tiff.IMAGELENGTH not in tags:
        raise ValueError("it states no size")
    offsets = tags.get(tiff.STRIPOFFSETS) or tags.get(tiff.TILEOFFSETS) or 0
    lengths = tags.get(tiff.STRIPBYTECOUNTS) or tags.get(tiff.TILEBYTECOUNTS) or 0
    if np.max(np.add(offsets, lengths)) > path.stat().st_size:
        raise ValueError("it ends before its last pixels")
    georeferenced = any(tag in tags for tag in _GEOTIFF_TAGS) or _has_sidecar(path)
    size, camera = (tags[tiff.IMAGEWIDTH], tags[tiff.IMAGELENGTH]), None
    if any(tag in tags for tag in _CAMERA_TAGS):
        with suppress(*DAMAGED_TAGS):
            file.seek(0)
            (exif := Image.Exif()).load_from_fp(file)
            camera = read_camera(exif, tags.get(tiff.XMP), size)
    return Header(
        format="TIFF",
        size=size,
        orientation=1 if georeferenced else tags.get(_ORIENTATION, 1),
        is_8_bit=bool(np.max(tags.get(tiff.BITSPERSAMPLE, 1)) <= 8),
        is_georeferenced=georeferenced,
        has_alpha=tiff.EXTRASAMPLES in tags,
        is_grey=tags.get(tiff.PHOTOMETRIC_INTERPRETATION, 1) in (0, 1),
        camera=camera,
        tags=None if tags.next else _placing_tags(tags),
    )


def _placing_tags(directory: Mapping[int, Any]) -> TiffTags | None:
    """Call it while the file is open, since Pillow reads a tag only when it is asked for."""
    if len(tie := np.ravel(directory.get(_TIE_POINT, ()))) != 6:
        return None
    others = [(tag, directory[tag]) for tag in sorted(set(directory) - _OWN_TAGS)]
    return TiffTags((float(tie[3]), float(tie[4])), repr([tie[:3].tolist(), others]))


def _has_sidecar(path: Path) -> bool:
    """Whether a world file or GDAL's .aux.xml lies beside the picture."""
    kind = path.suffix[1:].lower()
    names = [f"{path.stem}.{end}" for end in (f"{kind[:1]}{kind[-1:]}w", f"{kind}w", "wld")]
    names += [f"{path.stem}{name[len(path.stem) :].upper()}" for name in names]
    folder = os.path.dirname(path)  # pathlib would take seconds over 50,000 images
    if any(os.access(os.path.join(folder, name), os.F_OK) for name in names):
        return True
    # QGIS leaves an .aux.xml of statistics beside any picture it has shown.
    auxiliary = path.parent / f"{path.name}.aux.xml"
    return auxiliary.is_file() and b"<GeoTransform" in auxiliary.read_bytes()
