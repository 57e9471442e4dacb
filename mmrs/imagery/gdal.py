"""Opening rasters with GDAL so that only local files, or the one URL that was named, are read."""

import ctypes
import logging
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from itertools import takewhile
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
_DRIVERS = [
    *("GTiff", "JP2OpenJPEG", "HFA", "NITF", "JPEG", "PNG", "BMP", "WEBP", "ENVI", "EHdr"),
    *("MBTiles", "GPKG"),
]
_SOURCE_KEYS = ("sourcefilename", "sourcedataset", "dempath", "x_dataset", "y_dataset")
_MAX_VRT_DEPTH = 8
_MOST_PAGES = 256
_MIN_CACHE_BYTES = 2**24
_STALL_SECONDS = 30
_REMOTE = {
    "CPL_VSIL_CURL_NON_CACHED": "/vsi",  # or a failure would be remembered on reopening
    "GDAL_HTTP_CONNECTTIMEOUT": _STALL_SECONDS,
    "GDAL_HTTP_LOW_SPEED_TIME": _STALL_SECONDS,
    "GDAL_HTTP_LOW_SPEED_LIMIT": 1,
}
_WITHOUT_HEAD = {"CPL_VSIL_CURL_USE_HEAD": "NO"}  # a link may be signed for GET alone
_LOGS = [f"rasterio.{name}" for name in ("env", "_env", "_err", "_base", "_io")]

_thread = threading.local()
_cache_lock, _warnings_lock = threading.Lock(), threading.Lock()
_cache_sizes: list[int] = []  # GDAL's own setting, then what each current sweep needs


@contextmanager
def environment(url: str | None = None) -> Iterator[list[str]]:
    """Apply GDAL's settings for an open or a read. For a URL, yield its log in place of logging.

    The main thread's settings are global, so each thread states all that another may have changed.
    """
    if not url and getattr(_thread, "is_local", False):  # they apply already
        yield []
        return
    settings = {
        "CPL_VSIL_CURL_ALLOWED_FILENAME": gdal_name(url) if url else "none",
        "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR" if url else "FALSE",
        # A window of an uncompressed file, without its whole strips.
        "GTIFF_DIRECT_IO": "NO" if url else "YES",
        "GDAL_VRT_ENABLE_PYTHON": "NO",
        # Without these two, a truncated JPEG or PNG reads with no error.
        "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",
        "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",
    }
    said: list[str] = []
    thread = threading.get_ident()

    def withhold(record: logging.LogRecord) -> bool:
        if record.thread == thread:  # it may quote the URL's signature
            said.append(record.getMessage())
        return record.thread != thread

    with ExitStack() as stack:
        for log in map(logging.getLogger, _LOGS if url else ()):
            log.filters = [withhold, *log.filters]  # ahead of an enclosing call's
            stack.callback(log.removeFilter, withhold)
        # GDAL finds S3's credentials itself.
        remote = {"session": DummySession(), **_REMOTE} if url else {}
        stack.enter_context(rasterio.Env(**settings, **remote))
        stack.callback(setattr, _thread, "is_local", getattr(_thread, "is_local", False))
        _thread.is_local = not url
        yield said


@contextmanager
def block_cache(size: int) -> Iterator[None]:
    """Hold GDAL's cache, which all threads share, to what its current users need."""
    with _cache_lock:
        _cache_sizes.extend([size] if _cache_sizes else [get_gdal_config("GDAL_CACHEMAX"), size])
        set_gdal_config("GDAL_CACHEMAX", max(_MIN_CACHE_BYTES, sum(_cache_sizes[1:])))
    try:
        yield
    finally:
        with _cache_lock:
            del _cache_sizes[_cache_sizes.index(size, 1)]
            needed = max(_MIN_CACHE_BYTES, sum(_cache_sizes[1:]))
            set_gdal_config("GDAL_CACHEMAX", needed if _cache_sizes[1:] else _cache_sizes.pop())


@contextmanager
def _even_if_unplaced() -> Iterator[None]:
    """Threads share the filters of warnings, so one would restore them while another opens."""
    with _warnings_lock, warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        yield


def open_local(path: Path, depth: int = 0, with_place: bool = True) -> DatasetReader:
    """Open a raster. Each source of a VRT must itself be a local raster.

    Without `with_place`, a TIFF's CRS is not looked up, which is half the time of opening it.
    """
    try:
        with path.open("rb") as file:
            start = file.read(1024)
        is_vrt, is_tiff = b"<VRTDataset" in start, start.startswith((b"II", b"MM"))
        # GDAL's side file may also hold the nodata value, so it is still read.
        options = {"GEOREF_SOURCES": "PAM"} if is_tiff and not with_place else {}
        if is_vrt:
            _check_sources(path, depth)
        # Such a side file has the file's own name, so the folder need not be listed.
        unlisted = rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="TRUE") if options else nullcontext()
        with environment(), unlisted, _even_if_unplaced():
            # Absolute, so that no name is taken for a URL or a driver's connection string.
            return DatasetReader(path.absolute(), driver=["VRT"] if is_vrt else _DRIVERS, **options)
    except (OSError, RasterioError, UnicodeError) as error:
        raise UserError(f"{path}: not an image that can be read ({error})") from error


def open_remote(url: str) -> DatasetReader:
    """Open only a GeoTIFF, which names no other file. Raises RasterioError."""
    with environment(url) as said, warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        try:
            dataset = DatasetReader(gdal_name(url), driver=["GTiff"])
        except RasterioError:
            said.clear()
            with rasterio.Env(**_WITHOUT_HEAD):
                dataset = DatasetReader(gdal_name(url), driver=["GTiff"])
        # libtiff only warns of a tag that a dropped connection cut off, which may be the CRS.
        if lost := [message for message in said if "IO error during reading" in message]:
            dataset.close()
            raise RasterioError(lost[0])
    return dataset


def remote_version(url: str) -> list[str]:
    """Return the headers by which a server tells one content of a URL from another, if any."""
    # rasterio has no call for this. On Windows its library does not lead to GDAL's.
    gdal = ctypes.CDLL(rasterio._base.__file__)
    if not hasattr(gdal, "VSIGetFileMetadata"):
        return []
    gdal.VSIGetFileMetadata.restype = ctypes.POINTER(ctypes.c_char_p)
    for settings in ({}, _WITHOUT_HEAD):
        with environment(url), rasterio.Env(**settings):
            found = gdal.VSIGetFileMetadata(gdal_name(url).encode(), b"HEADERS", None)
        headers = [line.decode(errors="replace") for line in takewhile(bool, found or ())]
        gdal.CSLDestroy(found)
        if version := [h for h in headers if h.lower().startswith(("etag=", "last-modified="))]:
            return sorted(version)
    return []


def files_behind(dataset: DatasetReader) -> list[str]:
    """Return a local raster's file and side files, with those of a VRT's sources."""
    with environment():
        files = list(dataset.files)
    if dataset.driver == "VRT":
        for source in vrt_sources(Path(dataset.name)):
            with open_local(source) as piece:
                files += files_behind(piece)
    return files


def open_pages(dataset: DatasetReader) -> list[DatasetReader]:
    """A TIFF's pages, if they are the bands of one image: alike, and each of a single band."""
    count = len(dataset.subdatasets) if dataset.driver == "GTiff" and dataset.count == 1 else 0
    if not 1 < count <= _MOST_PAGES:
        return []
    with environment(), _even_if_unplaced():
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
