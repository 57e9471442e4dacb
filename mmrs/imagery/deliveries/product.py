"""One scene that lies in several files, and the VRT through which GDAL reads it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from mmrs.errors import UserError
from mmrs.files import cached_file
from mmrs.imagery.header import read_header


class Part(NamedTuple):
    """Files that hold the same bands, for different ground."""

    files: Sequence[Path]
    names: Sequence[str] = ()  # by default those that the files state
    scale: float = 1.0
    offset: float = 0.0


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
    grids: dict[Path, Any] = field(default_factory=dict)  # of web tiles, which state none

    @property
    def files(self) -> list[Path]:
        return [file for part in self.parts for file in part.files]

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
        SubElement(
            SubElement(root, "Metadata"), "MDI", key="ACQUISITIONDATETIME"
        ).text = acquired_at
        with ExitStack() as files:
            firsts = [files.enter_context(open_local(own[0].file)) for own in parts]
            if crs := "EPSG:3857" if self.grids else firsts[0].crs and firsts[0].crs.to_wkt():
                SubElement(root, "SRS").text = crs
                grid = finest @ Affine.translation(*origin.tolist())
                SubElement(root, "GeoTransform").text = ", ".join(map(repr, grid.to_gdal()))
            for part, first, pieces, own in zip(self.parts, firsts, parts, frames, strict=True):
                placed = list(zip(pieces, np.array(own) - [*origin, 0, 0], strict=True))
                self._add_bands(root, part, first, placed)
        return cached_file("products", ".vrt", tostring(root, encoding="utf-8"))

    def _pieces(self, files: Sequence[Path]) -> Iterator[_Piece]:
        from rasterio import Affine

        from mmrs.imagery.gdal import open_local

        step = None
        for file in files:
            read_header(file)  # refuses a missing or truncated one
            with open_local(file) as raster:
                size, grid, step = raster.shape[::-1], raster.transform, step or raster.shape
                if file in self.grids:
                    grid = self.grids[file] @ Affine.scale(1 / size[0], 1 / size[1])
                elif not raster.crs:  # in the sensor's geometry, where names give the order
                    place = re.search(r"R(\d+)C(\d+)", file.name, re.I)
                    row, column = map(int, place.groups()) if place else (1, 1)
                    grid = Affine.translation((column - 1) * step[1], (row - 1) * step[0])
                has_palette = raster.colorinterp[0].name == "palette"
                yield _Piece(file, size, grid, raster.dtypes, has_palette)

    def _add_bands(
        self, root: Element, part: Part, first: Any, placed: list[tuple[_Piece, np.ndarray]]
    ) -> None:
        from rasterio.dtypes import dtype_rev, typename_fwd

        if not self.grids and any(piece.types != first.dtypes for piece, _ in placed):
            raise UserError(f"{self.path}: its tiles differ in their bands.")
        count = len(part.names) if self.grids else first.count
        names = part.names if len(part.names) == count else first.descriptions
        nodata = self.nodata if first.nodata is None or self.grids else first.nodata
        for index in range(count):
            band = SubElement(
                root, "VRTRasterBand", dataType=typename_fwd[dtype_rev[first.dtypes[0]]]
            )
            facts = {"Description": names[index], "NoDataValue": nodata}
            if not self.grids:
                facts["ColorInterp"] = first.colorinterp[index].name
                facts["Scale"] = part.scale * first.scales[index]
                facts["Offset"] = part.offset + first.offsets[index]
            for tag, value in facts.items():
                if value is not None:
                    SubElement(band, tag).text = str(value)
            for piece, frame in placed:
                _add_source(band, piece, index, frame, is_picture=bool(self.grids))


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
