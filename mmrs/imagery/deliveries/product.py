"""One scene that lies in several files, and the VRT through which GDAL reads it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from mmrs.errors import UserError
from mmrs.files import cached_file
from mmrs.geometry import CoordinateError, Georeference
from mmrs.imagery.header import read_header

FEWEST_BANDS = 3  # of a product that has a file for each
VENDOR_FOLDER = "vendor_metadata"  # where the USGS puts a product that it passes on
OFFSET_TAG = "MMRS_OFFSET"
UNKNOWN_OFFSET = "bands with no metadata, so whether their values have 1,000 added is unknown"


class Part(NamedTuple):
    """Files that hold the same bands, for different ground.

    A band's name is the maker's code, if it has one, and after a slash the common name that STAC
    gives it. A file's own scale and offset tags hold over those given here.
    """

    files: Sequence[Path]
    names: Sequence[str] = ()  # by default those that the files state
    scale: float | Sequence[float] = 1.0  # of all bands, or of each
    offset: float = 0.0
    usual_names: Mapping[int, Sequence[str]] = {}  # by their number, for files that state none


class Form(NamedTuple):
    """One of the ways in which an acquisition may be delivered, such as panchromatic."""

    acquisition: str
    name: str
    rank: int  # with no model to suit, the lowest is read
    is_same_ground: bool = False  # as every other form of it, for sure


class _Piece(NamedTuple):
    file: Path
    size: tuple[int, int]
    transform: Any
    types: Sequence[str]
    has_palette: bool


@dataclass(eq=False)
class Product:
    """`path` names it, and may be a folder, a file, or the name that its files begin with."""

    path: Path
    parts: Sequence[Part]  # the first has the finest pixels
    acquired_at: str = ""
    nodata: float | None = None
    extras: Sequence[Path] = ()  # masks, browse pictures and footprints
    folders: Sequence[Path] = ()  # that its metadata describes
    form: Form | None = None
    lacks_offset: bool = False
    other_name: Path | None = None  # by which a stored run or layer may know it
    corners: Mapping[Path, tuple[int, int]] = field(default_factory=dict)  # of tiles with no CRS
    grids: dict[Path, Any] = field(default_factory=dict)  # of web tiles, which state none
    notes: Sequence[str] = ()  # these two as in `Delivery`
    losses: Sequence[str] = ()

    @property
    def files(self) -> list[Path]:
        return [file for part in self.parts for file in part.files]

    @cached_property
    def place(self) -> Georeference | None:
        """None if it cannot be opened, which is reported when it is read."""
        with suppress(UserError):
            return raster_place(self.vrt)
        return None

    def shows(self, other: Georeference, share: float = 0.5) -> bool:
        """Whether it covers this share of a map's ground."""
        if not (self.place and self.place.is_on_earth):
            return False
        steps = (np.arange(10) + 0.5) / 10
        points = np.stack(np.meshgrid(steps * other.width, steps * other.height), 2)
        with suppress(CoordinateError):
            pixels = self.place.from_image(points, other) / [self.place.width, self.place.height]
            return bool(((pixels >= 0) & (pixels <= 1)).all(2).mean() >= share)
        return False

    @cached_property
    def vrt(self) -> Path:
        """Bands are stacked, tiles are joined, and coarser bands are enlarged."""
        from rasterio import Affine

        from mmrs.imagery.gdal import open_local

        parts = [list(self._pieces(part.files)) for part in self.parts]
        finest = min((pieces[0].transform for pieces in parts), key=lambda t: abs(t.determinant))
        frames = [[_frame(~finest @ each.transform, each.size) for each in own] for own in parts]
        every = np.concatenate(frames)
        origin, end = every[:, :2].min(0), (every[:, :2] + every[:, 2:]).max(0)
        width, height = (str(round(side)) for side in end - origin)
        root = Element("VRTDataset", rasterXSize=width, rasterYSize=height)
        acquired_at = self.acquired_at if self.acquired_at.isprintable() else ""
        metadata = SubElement(root, "Metadata")
        SubElement(metadata, "MDI", key="ACQUISITIONDATETIME").text = acquired_at
        with ExitStack() as files:
            firsts = [files.enter_context(open_local(own[0].file)) for own in parts]
            if self.lacks_offset and firsts[0].scales[0] == 1:
                SubElement(metadata, "MDI", key=OFFSET_TAG).text = "unknown"
            if crs := "EPSG:3857" if self.grids else firsts[0].crs and firsts[0].crs.to_wkt():
                SubElement(root, "SRS").text = crs
                grid = finest @ Affine.translation(*origin.tolist())
                SubElement(root, "GeoTransform").text = ", ".join(map(repr, grid.to_gdal()))
            elif rpcs := firsts[0].tags(ns="RPC"):  # which vendors give for the whole image
                model = SubElement(root, "Metadata", domain="RPC")
                for key, value in rpcs.items():
                    SubElement(model, "MDI", key=key).text = value
            for part, first, pieces, own in zip(self.parts, firsts, parts, frames, strict=True):
                placed = list(zip(pieces, np.array(own) - [*origin, 0, 0], strict=True))
                # Of web tiles the best come first, and GDAL paints each over the earlier ones.
                self._add_bands(root, part, first, placed[::-1] if self.grids else placed)
        return cached_file("products", ".vrt", tostring(root, encoding="utf-8"))

    def _pieces(self, files: Sequence[Path]) -> Iterator[_Piece]:
        from rasterio import Affine

        from mmrs.imagery.gdal import open_local

        pieces = []
        for file in files:
            read_header(file)  # refuses a missing or truncated one
            with open_local(file) as raster:
                size, grid = raster.shape[::-1], raster.transform if raster.crs else None
                has_palette = raster.colorinterp[0].name == "palette"
                pieces.append(_Piece(file, size, grid, raster.dtypes, has_palette))
        step = np.max([piece.size for piece in pieces], axis=0)
        for piece in pieces:
            if piece.file in self.grids:
                grid = self.grids[piece.file] @ Affine.scale(*(1 / side for side in piece.size))
            elif not (grid := piece.transform):  # in the sensor's geometry
                place = re.search(r"R(\d+)C(\d+)", piece.file.name, re.I)
                by_name = step * ([int(place[2]) - 1, int(place[1]) - 1] if place else 0)
                grid = Affine.translation(*self.corners.get(piece.file, by_name.tolist()))
            yield piece._replace(transform=grid)

    def _add_bands(
        self, root: Element, part: Part, first: Any, placed: list[tuple[_Piece, np.ndarray]]
    ) -> None:
        from rasterio.dtypes import dtype_rev, typename_fwd

        if not self.grids and any(piece.types != first.dtypes for piece, _ in placed):
            raise UserError(f"{self.path}: its tiles differ in their bands.")
        count = len(part.names) if self.grids else first.count
        names = part.names if len(part.names) == count else first.descriptions
        if not any(names):
            names = part.usual_names.get(count, names)
        scales = [part.scale] * count if isinstance(part.scale, float | int) else part.scale
        nodata = self.nodata if first.nodata is None or self.grids else first.nodata
        for index in range(count):
            band = SubElement(
                root, "VRTRasterBand", dataType=typename_fwd[dtype_rev[first.dtypes[0]]]
            )
            facts = {"Description": names[index], "NoDataValue": nodata}
            if not self.grids:
                facts["ColorInterp"] = first.colorinterp[index].name
                facts["Scale"], facts["Offset"] = first.scales[index], first.offsets[index]
                if (facts["Scale"], facts["Offset"]) == (1, 0) and index < len(scales):
                    facts["Scale"], facts["Offset"] = scales[index], part.offset
            for tag, value in facts.items():
                if value is not None:
                    SubElement(band, tag).text = str(value)
            for piece, frame in placed:
                _add_source(band, piece, index, frame, is_picture=bool(self.grids))


def raster_place(file: Path) -> Georeference | None:
    """None for a file that cannot be opened."""
    from mmrs.imagery.gdal import open_local

    with suppress(UserError), open_local(file) as raster:
        return Georeference(raster.width, raster.height, raster.transform, raster.crs or None)
    return None


def _frame(to_scene: Any, size: tuple[int, int]) -> list[float]:
    """Return x, y, width and height in the scene's pixels."""
    values = [to_scene.c, to_scene.f, size[0] * to_scene.a, size[1] * to_scene.e]
    return np.round(values, 3).tolist()


def _add_source(
    band: Element, piece: _Piece, index: int, frame: np.ndarray, is_picture: bool
) -> None:
    """A picture may be grey, in colour or from a palette, and what it leaves clear is nodata."""
    source = SubElement(band, "ComplexSource", resampling="bilinear")
    SubElement(source, "SourceFilename", relativeToVRT="0").text = str(piece.file.absolute())
    SubElement(source, "SourceBand").text = str(
        1 if is_picture and len(piece.types) < 3 else index + 1
    )
    for tag, values in (("SrcRect", (0, 0, *piece.size)), ("DstRect", frame.tolist())):
        SubElement(
            source,
            tag,
            dict(zip(("xOff", "yOff", "xSize", "ySize"), map(str, values), strict=True)),
        )
    if is_picture and piece.has_palette:
        SubElement(source, "ColorTableComponent").text = str(index + 1)
    elif is_picture and len(piece.types) in (2, 4):
        SubElement(source, "UseMaskBand").text = "true"
