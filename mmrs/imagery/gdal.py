"""Opening rasters with GDAL so that only local files are read."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

import rasterio
from defusedxml import DefusedXmlException, ElementTree
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from mmrs.errors import UserError

# Formats that hold their own pixels. Others (WMS, STAC, tile indexes) describe services.
_DRIVERS = ["GTiff", "JP2OpenJPEG", "HFA", "NITF", "JPEG", "PNG", "BMP", "WEBP", "ENVI", "EHdr"]
_SOURCE_KEYS = ("sourcefilename", "sourcedataset", "dempath", "x_dataset", "y_dataset")
_MAX_VRT_DEPTH = 8


def environment() -> rasterio.Env:
    """GDAL's settings for every open and read. They hold for one thread."""
    return rasterio.Env(
        CPL_VSIL_CURL_ALLOWED_FILENAME="none",
        GDAL_VRT_ENABLE_PYTHON="NO",
        # Without these two, a truncated JPEG or PNG reads with no error.
        GDAL_ERROR_ON_LIBJPEG_WARNING="TRUE",
        GDAL_PNG_WHOLE_IMAGE_OPTIM="NO",
    )


def open_local(path: Path, depth: int = 0) -> DatasetReader:
    """Open a raster. Each source of a VRT must itself be a local raster."""
    try:
        with path.open("rb") as file:
            is_vrt = b"<VRTDataset" in file.read(1024)
        if is_vrt:
            _check_sources(path, depth)
        with environment(), warnings.catch_warnings():
            warnings.simplefilter("ignore", NotGeoreferencedWarning)
            # Absolute, so that no name is taken for a URL or a driver's connection string.
            return DatasetReader(path.absolute(), driver=["VRT"] if is_vrt else _DRIVERS)
    except (OSError, RasterioError, UnicodeError) as error:
        raise UserError(f"{path}: not an image that can be read ({error})") from error


def _check_sources(path: Path, depth: int) -> None:
    if depth > _MAX_VRT_DEPTH:
        raise UserError(f"{path}: VRT files are nested over {_MAX_VRT_DEPTH} deep, or in a loop.")
    for source in vrt_sources(path):
        open_local(source, depth + 1).close()


def vrt_sources(path: Path) -> list[Path]:
    """The files that a VRT names, all of which must be on this machine."""
    try:
        root = ElementTree.parse(path).getroot()
    except (ParseError, DefusedXmlException) as error:
        raise UserError(f"{path}: not a valid VRT file ({error})") from error
    sources = []
    for name, is_relative in sorted(set(_source_names(root))):
        source = path.resolve().parent / name if is_relative else Path(name)
        if "://" in name or name.startswith("/vsi") or not os.path.isfile(source):
            raise UserError(
                f"{path}: its source {name} is not a file on this machine. Rasters are never "
                "fetched over a network: copy it here, for example with gdal_translate."
            )
        sources.append(source)
    return sources


def _source_names(root: Element) -> Iterator[tuple[str, bool]]:
    # GDAL ignores the case of names, and takes an attribute in place of an element.
    for element in root.iter():
        attributes = {key.lower(): value for key, value in element.attrib.items()}
        key = attributes.get("key", element.tag.rpartition("}")[2]).lower()
        if key in _SOURCE_KEYS or element.tag.lower() in _SOURCE_KEYS:
            yield (element.text or "").strip(), attributes.get("relativetovrt", "0") != "0"
        yield from ((attributes[key], False) for key in _SOURCE_KEYS if key in attributes)
