"""Opening rasters with GDAL so that only local files, or the one URL that was named, are read."""

import logging
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

import rasterio
from defusedxml import DefusedXmlException, ElementTree
from rasterio.env import get_gdal_config, set_gdal_config
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader
from rasterio.session import DummySession

from mmrs.errors import UserError
from mmrs.imagery.header import read_header
from mmrs.imagery.remote import gdal_name

# Formats that hold their own pixels. Others (WMS, STAC, tile indexes) describe services.
_DRIVERS = ["GTiff", "JP2OpenJPEG", "HFA", "NITF", "JPEG", "PNG", "BMP", "WEBP", "ENVI", "EHdr"]
_SOURCE_KEYS = ("sourcefilename", "sourcedataset", "dempath", "x_dataset", "y_dataset")
_MAX_VRT_DEPTH = 8
_MOST_PAGES = 256
_STALL_SECONDS = 30

_cache_lock = threading.Lock()
_cache_sizes: list[int] = []  # GDAL's own setting, then what each current sweep needs


def environment(url: str | None = None) -> rasterio.Env:
    """GDAL's settings for every open and read. They hold for one thread."""
    if url:
        return rasterio.Env(
            session=DummySession(),  # GDAL finds S3's credentials itself
            CPL_VSIL_CURL_ALLOWED_FILENAME=gdal_name(url),
            CPL_VSIL_CURL_NON_CACHED="/vsi",  # or a failure would be remembered on reopening
            GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR",
            GDAL_HTTP_CONNECTTIMEOUT=_STALL_SECONDS,
            GDAL_HTTP_LOW_SPEED_TIME=_STALL_SECONDS,
            GDAL_HTTP_LOW_SPEED_LIMIT=1,
        )
    return rasterio.Env(
        CPL_VSIL_CURL_ALLOWED_FILENAME="none",
        GDAL_VRT_ENABLE_PYTHON="NO",
        GTIFF_DIRECT_IO="YES",  # a window of an uncompressed file, without its whole strips
        # Without these two, a truncated JPEG or PNG reads with no error.
        GDAL_ERROR_ON_LIBJPEG_WARNING="TRUE",
        GDAL_PNG_WHOLE_IMAGE_OPTIM="NO",
    )


@contextmanager
def block_cache(size: int) -> Iterator[None]:
    """Hold GDAL's cache, which all threads share, to what its current users need."""
    with _cache_lock:
        _cache_sizes.extend([size] if _cache_sizes else [get_gdal_config("GDAL_CACHEMAX"), size])
        set_gdal_config("GDAL_CACHEMAX", sum(_cache_sizes[1:]))
    try:
        yield
    finally:
        with _cache_lock:
            del _cache_sizes[_cache_sizes.index(size, 1)]
            set_gdal_config("GDAL_CACHEMAX", sum(_cache_sizes[1:]) or _cache_sizes.pop())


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


def open_remote(url: str) -> DatasetReader:
    """Only a GeoTIFF, which names no other file. Raises RasterioError."""
    lost, thread, log = [], threading.get_ident(), logging.getLogger("rasterio._env")

    def note_loss(record: logging.LogRecord) -> bool:
        # libtiff only warns of a tag that a dropped connection cut off, which may be the CRS.
        if record.thread == thread and "IO error during reading" in record.getMessage():
            lost.append(record.getMessage())
        return record.thread != thread  # a message may quote the URL's signature

    log.addFilter(note_loss)
    try:
        with environment(url), warnings.catch_warnings():
            warnings.simplefilter("ignore", NotGeoreferencedWarning)
            dataset = DatasetReader(gdal_name(url), driver=["GTiff"])
    finally:
        log.removeFilter(note_loss)
    if lost:
        dataset.close()
        raise RasterioError(lost[0])
    return dataset


def open_pages(dataset: DatasetReader) -> list[DatasetReader]:
    """A TIFF's pages, if they are the bands of one image: alike, and each of a single band."""
    count = len(dataset.subdatasets) if dataset.driver == "GTiff" and dataset.count == 1 else 0
    if not 1 < count <= _MOST_PAGES:
        return []
    with environment(), warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        pages = [DatasetReader(name, driver=["GTiff"]) for name in dataset.subdatasets]
    if all((page.shape, page.dtypes) == (dataset.shape, dataset.dtypes) for page in pages):
        return pages
    for page in pages:
        page.close()
    return []


def _check_sources(path: Path, depth: int) -> None:
    if depth > _MAX_VRT_DEPTH:
        raise UserError(f"{path}: VRT files are nested over {_MAX_VRT_DEPTH} deep, or in a loop.")
    for source in vrt_sources(path):
        read_header(source)  # refuses a truncated TIFF, which direct reads would not notice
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
