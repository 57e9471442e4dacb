import gc
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")

import cv2
import numpy as np
import pytest
from hypothesis import settings

import mmrs  # noqa: F401  (patches upstream before any test imports it)
from mmrs.geometry import Objects

gc.set_threshold(50_000)  # or the collector would keep rescanning torch and the OpenMMLab libraries
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared_data():
    """Real imagery, which may not be redistributed. MMRS_TEST_DATA names its folder."""
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    folder = Path(os.environ.get("MMRS_TEST_DATA", default))
    if not folder.is_dir():
        pytest.skip("needs real imagery: set MMRS_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def fixtures():
    return Path(__file__).parent / "fixtures"


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A small generated dataset. Ten training images leave a short last batch."""
    from mmrs.datasets.generated import generate_scenes

    return generate_scenes(tmp_path_factory.mktemp("data") / "scenes", 10, 3, 7, size=96)


@pytest.fixture(scope="session")
def generated(fixtures, tmp_path_factory):
    """The scenes that the stored upright runs were trained on.

    They are stored too, since OpenCV draws and compresses them differently on each processor.
    """
    folder = tmp_path_factory.mktemp("stored") / "generated"
    return shutil.copytree(fixtures / "images" / "generated", folder)


@pytest.fixture(scope="session")
def harbours(fixtures, tmp_path_factory):
    """Generated bars at every angle, in DOTA's format. The stored rotated run learned them."""
    folder = tmp_path_factory.mktemp("stored") / "harbours"
    return shutil.copytree(fixtures / "images" / "harbours", folder)


@pytest.fixture
def brief_ending(monkeypatch):
    """Runs skip the TTA factor and the curves, a third of a tiny run's time. Figures are coarse."""
    monkeypatch.setattr("mmrs.plots.canvas.DPI", 30)
    monkeypatch.setattr("mmrs.engine.loops.calibration.tta_factor_of", lambda *_: 1.0)
    monkeypatch.setattr("mmrs.engine.records.run_files.plot_history", lambda *_: None)


@pytest.fixture
def child_config(fixtures, tmp_path):
    """Writes a config that inherits a tiny one, from lines of Python or from dotted settings."""

    def write(*lines, base="tiny.py", name="child", settings=None):
        nested = {}
        for key, value in (settings or {}).items():
            *parents, last = key.split(".")
            node = nested
            for parent in parents:
                node = node.setdefault(parent, {})
            node[last] = value
        lines = [*lines, *(f"{key} = {value!r}" for key, value in nested.items())]
        path = tmp_path / f"{name}.py"
        path.write_text("\n".join([f"_base_ = {str(fixtures / base)!r}", *lines]))
        return path

    return write


@dataclass
class Orchard:
    """Generated circles and crosses, which no starter knows, among discs that are neither."""

    pixels: np.ndarray
    objects: Objects

    @classmethod
    def generate(cls, seed, side=256, radius=14, kinds=2):
        rng = np.random.default_rng(seed)
        pixels = cv2.resize(rng.integers(60, 130, (12, 12, 3), np.uint8), (side, side))
        step, boxes, labels = 4 * radius, [], []
        for y in range(step // 2, side - step // 2, step):
            for x in range(step // 2, side - step // 2, step):
                centre = np.array([x, y]) + rng.integers(-radius // 2, radius // 2, 2)
                size, kind = round(radius * rng.uniform(0.75, 1.25)), rng.integers(-2, kinds)
                colour, width = rng.integers(170, 255, 3).tolist(), radius // 4
                if kind == 1:
                    cv2.drawMarker(pixels, centre, colour, cv2.MARKER_CROSS, 2 * size, width)
                elif kind >= -1:
                    cv2.circle(pixels, centre, size - width // 2, colour, -1 if kind else width)
                if kind >= 0:
                    boxes.append([*(centre + 0.5 - size), *(centre + 0.5 + size)])
                    labels.append(kind)
        return cls(pixels, Objects.of(boxes, labels))

    def write(self, path: Path, gsd=0.25, east=0):
        """As a GeoTIFF. Returns its labels on the map."""
        import geopandas
        import rasterio
        import shapely

        path.parent.mkdir(parents=True, exist_ok=True)
        grid = rasterio.Affine(gsd, 0, 500_000 + east, 0, -gsd, 5_700_000)
        shape = {"width": len(self.pixels), "height": len(self.pixels), "count": 3}
        with rasterio.open(path, "w", crs=32631, transform=grid, dtype="uint8", **shape) as file:
            file.write(self.pixels.transpose(2, 0, 1))
        shapes = shapely.box(*self.objects.boxes.envelopes.T)
        shapes = shapely.transform(shapes, lambda xy: np.column_stack(grid @ xy.T))
        names = np.array(["circle", "cross"])[self.objects.labels]
        return geopandas.GeoDataFrame({"class": names}, geometry=shapes, crs=32631)


@pytest.fixture(scope="session")
def orchard():
    return Orchard.generate
