"""Files on one pixel grid, read as one scene so that an object on a border is seen whole."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mmrs.errors import UserError
from mmrs.geometry import Georeference
from mmrs.imagery.scene import BandLayout, Scene, Window, gdal_settings

Values = tuple[np.ndarray, np.ndarray | None]
Holes = dict[Window, str]

_SMALL_SHEET = 2**21  # pixels; up to this, a sheet is read whole and closed at once
_HELD_BYTES, _BYTES_OF_AN_OPEN_FILE = 2**27, 2**22
_NARROWEST_SWATH = 8192


@dataclass(frozen=True, eq=False)
class Mosaic:
    """Where each sheet lies. Where two overlap, the earlier one that has data is shown."""

    name: str
    sources: Sequence[str | Path]
    boxes: np.ndarray  # (N, 4) whole x1, y1, x2, y2 in the mosaic's pixels
    place: Georeference
    layout: BandLayout
    is_snapped: bool = False  # some sheets were moved onto the grid, by under half a pixel

    @classmethod
    def of(
        cls,
        name: str,
        sources: Sequence[str | Path],
        places: Sequence[Georeference],
        layout: BandLayout,
    ) -> "Mosaic":
        to_pixels = ~places[0].transform
        exact = np.array([to_pixels @ (place.transform.c, place.transform.f) for place in places])
        corners = np.floor(exact + 0.501).astype(np.int64)  # halves all round the same way
        origin, sizes = corners.min(0), [(place.width, place.height) for place in places]
        boxes = np.hstack([corners - origin, corners - origin + sizes])
        width, height = boxes[:, 2:].max(0).tolist()
        grid = places[0].transform @ places[0].transform.translation(*origin.tolist())
        place = replace(places[0], width=width, height=height, transform=grid)
        return cls(name, sources, boxes, place, layout, bool(np.abs(exact - corners).max() > 0.01))

    @cached_property
    def tree(self) -> Any:
        import shapely

        return shapely.STRtree(shapely.box(*self.boxes.T))

    def sheets_under(self, boxes: np.ndarray) -> np.ndarray:
        """Return (2, K) pairs of a row of these xyxy boxes, and a sheet that has pixels in it."""
        import shapely

        return self.tree.query(shapely.box(*(boxes + np.array([0.5, 0.5, -0.5, -0.5])).T))

    def sweep_order(self, tiles: np.ndarray) -> np.ndarray:
        """Order tiles swath by swath, so that memory does not grow with the mosaic's width."""
        swath = max(_NARROWEST_SWATH, 2 * (self.boxes[:, 2] - self.boxes[:, 0]).max())
        return np.argsort(tiles[:, 0] // swath, kind="stable")


def have_one_grid(one: Georeference, other: Georeference) -> bool:
    """Whether a shift alone lays the second's pixels on the first's, to a quarter of a pixel."""
    if one.transform is None or other.transform is None:
        return False
    a, b, _, d, e, _ = (~one.transform @ other.transform)[:6]
    drift = (abs(a - 1) + abs(d)) * other.width + (abs(e - 1) + abs(b)) * other.height
    return drift < 0.25 and (one.crs is other.crs or one.crs == other.crs)


@dataclass
class _HeldSheet:
    read: Callable[[Window], Values]
    resources: ExitStack
    bytes: int


class MosaicScene(Scene):
    """Use it from one thread at a time.

    Given `holes`, what cannot be read is nodata, and `unreadable` lists it.
    """

    def __init__(
        self,
        mosaic: Mosaic,
        open_sheet: Callable[[str | Path, Holes | None], Scene],
        holes: Holes | None,
    ) -> None:
        super().__init__(mosaic.name, mosaic.place.width, mosaic.place.height)
        self.mosaic, self.georeference = mosaic, mosaic.place
        self.band_names, self.band_encodings = mosaic.layout.names, mosaic.layout.encodings
        self.lacks_offset = mosaic.layout.lacks_offset
        self.damage: dict[int, Holes] = {}  # by the sheet's number, in its own pixels
        self._open_sheet, self._goes_round_damage = open_sheet, holes is not None
        self._held: dict[tuple[int, tuple[int, ...]], _HeldSheet] = {}  # the longest unused first
        self._rows, self._top = 1, 0

    @property
    def is_8_bit(self) -> bool:
        return self.mosaic.layout.dtype == "uint8"

    def unreadable(self) -> list[list[int]]:
        """Return x1, y1, x2, y2 and the sheet's number, for each part that has failed so far."""
        rows = []
        for sheet, holes in self.damage.items():
            left, top = self.mosaic.boxes[sheet, :2].tolist()
            rows += [[left + x, top + y, left + x + w, top + y + h, sheet] for x, y, w, h in holes]
        return rows

    def read_bands(self, window: Window, bands: list[int]) -> Values:
        with gdal_settings():
            return self._pieced_together(window, bands)

    def _pieced_together(self, window: Window, bands: list[int]) -> Values:
        x, y, width, height = window
        self._release_other_rows(y, y + height)
        values = np.zeros((height, width, len(bands)), self.mosaic.layout.dtype)
        valid, is_covered = np.zeros((2, height, width), bool)
        under = self.mosaic.sheets_under(np.array([[x, y, x + width, y + height]]))[1]
        for sheet in sorted(under.tolist()):
            x1, y1, x2, y2 = self.mosaic.boxes[sheet].tolist()
            left, top = max(x, x1), max(y, y1)
            right, bottom = min(x + width, x2), min(y + height, y2)
            part = self._read_sheet(sheet, (left - x1, top - y1, right - left, bottom - top), bands)
            if part is None:
                continue
            cells = np.s_[top - y : bottom - y, left - x : right - x]
            has_data = np.True_ if part[1] is None else part[1]
            if is_covered[cells].any():
                is_free = ~valid[cells] | may_be_collar(values[cells])
                is_better = (is_free & has_data & ~may_be_collar(part[0])) | ~valid[cells]
                np.copyto(values[cells], part[0], where=is_better[..., None])
                valid[cells] |= has_data
            else:
                values[cells], valid[cells] = part[0], has_data
            is_covered[cells] = True
        if self.mosaic.is_snapped:
            _close_slits(values, valid, is_covered)
        return values, None if valid.all() else valid

    def _read_sheet(self, sheet: int, window: Window, bands: list[int]) -> Values | None:
        x1, y1, x2, y2 = self.mosaic.boxes[sheet].tolist()
        whole = 0, 0, x2 - x1, y2 - y1
        if whole in self.damage.get(sheet, ()):
            return None
        key = sheet, tuple(bands)
        holes = self.damage.get(sheet, {}) if self._goes_round_damage else None
        try:
            held = self._held.pop(key, None) or self._hold(sheet, whole, bands, holes)
            self._held[key] = held
            return held.read(window)
        except (UserError, OSError) as error:
            if not self._goes_round_damage:
                raise
            self.damage[sheet] = {whole: str(error)}
            return None

    def _hold(self, sheet: int, whole: Window, bands: list[int], holes: Holes | None) -> _HeldSheet:
        while sum(held.bytes for held in self._held.values()) > _HELD_BYTES:
            self._held.pop(next(iter(self._held))).resources.close()
        with ExitStack() as resources:
            scene = resources.enter_context(self._open_sheet(self.mosaic.sources[sheet], holes))
            if (scene.width, scene.height) != whole[2:]:
                raise UserError(f"{scene.name} was changed while it was being read.")

            def read(window: Window) -> Values:
                part = scene.read_bands(window, bands)
                if holes:
                    self.damage[sheet] = holes
                return part

            if scene.width * scene.height > _SMALL_SHEET:
                resources.enter_context(scene.sweeping(self._rows))
                return _HeldSheet(read, resources.pop_all(), _BYTES_OF_AN_OPEN_FILE)
            values, valid = read(whole)

        def cut(window: Window) -> Values:
            cells = np.s_[window[1] : window[1] + window[3], window[0] : window[0] + window[2]]
            return values[cells], None if valid is None else valid[cells]

        return _HeldSheet(cut, ExitStack(), values.nbytes)

    def _release_other_rows(self, top: int, bottom: int) -> None:
        if top != self._top:
            self._top, boxes = top, self.mosaic.boxes
            for key in [k for k in self._held if boxes[k[0], 3] <= top or boxes[k[0], 1] >= bottom]:
                self._held.pop(key).resources.close()

    @contextmanager
    def sweeping(self, rows: int) -> Iterator[None]:
        self._rows = rows
        try:
            yield
        finally:
            self.close()

    def close(self) -> None:
        while self._held:
            self._held.popitem()[1].resources.close()


def may_be_collar(values: np.ndarray) -> np.ndarray:
    """Black, white or NaN: the margin of a sheet, if no tag declares it."""
    is_collar = ~values.any(axis=2)
    if values.dtype.kind == "f":
        return is_collar | np.isnan(values).all(axis=2)
    return is_collar | (values == np.iinfo(values.dtype).max).all(axis=2)


def _close_slits(values: np.ndarray, valid: np.ndarray, is_covered: np.ndarray) -> None:
    """Rounding may leave one pixel between two sheets, which would cut every object on it."""
    for axis in (0, 1):
        lines, has_data, covered = (each.swapaxes(0, axis) for each in (values, valid, is_covered))
        is_slit = ~covered[1:-1] & covered[:-2] & covered[2:]
        for array in (lines, has_data, covered):
            array[1:-1][is_slit] = array[:-2][is_slit]
