import gc
import os
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")

import cv2
import numpy as np
import pytest
from hypothesis import settings

import mmrs  # noqa: F401  (patches upstream before any test imports it)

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
def harbours(tmp_path_factory):
    """Generated bars at every angle, in DOTA's format."""
    from mmrs.datasets.parsing.shapes import centred, rotated_corners

    root, rng = tmp_path_factory.mktemp("harbours"), np.random.default_rng(0)
    for split, count in (("train", 24), ("val", 6)):
        for kind in ("images", "labelTxt"):
            (root / split / kind).mkdir(parents=True)
        for number in range(count):
            image, lines = rng.integers(20, 70, (96, 96, 3), dtype=np.uint8), []
            for centre in rng.uniform(20, 28, (4, 2)) + 48 * np.indices((2, 2)).reshape(2, 4).T:
                corners = rotated_corners(
                    centred(*centre, rng.uniform(28, 38), 11), rng.uniform(0, np.pi)
                )
                ring = np.rint((np.reshape(corners, (4, 2)) - 0.5) * 16).astype(np.int32)
                cv2.fillConvexPoly(image, ring, (230, 230, 230), shift=4)
                lines.append(" ".join(f"{value:.1f}" for value in corners) + " ship 0")
            cv2.imwrite(str(root / split / "images" / f"{split}{number}.png"), image)
            (root / split / "labelTxt" / f"{split}{number}.txt").write_text("\n".join(lines))
    return root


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
