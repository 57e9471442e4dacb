"""The plan follows physical values and sizes on the ground, whatever a file stores."""

from dataclasses import replace

import numpy as np
import pytest
import rasterio
from mmengine import ConfigDict

from mmrs.datasets import read_dataset
from mmrs.datasets.pixels import Surveyed, fit_pixels
from mmrs.datasets.scale import CPU, fit_scale, plan_scale
from mmrs.errors import UserError
from mmrs.geometry import Objects
from mmrs.imagery import Imagery, Stretch
from mmrs.imagery.opening import read_input
from mmrs.inference import Detector
from mmrs.inference.backends.base import Backend
from mmrs.models.card import ModelCard

VALUES = np.random.default_rng(0).integers(200, 1500, (3, 64, 64)) * 2
# Stored values and their tags, for one reflectance.
ENCODINGS = {
    "untagged": (VALUES, 1, 0),
    "scaled": (VALUES, 1e-4, 0),
    "offset": (VALUES + 1000, 1e-4, -0.1),
    "halved": (VALUES // 2 + 1000, 2e-4, -0.2),
}


def write(path, values, scale=1, offset=0):
    profile = dict(width=64, height=64, count=3, dtype="uint16", transform=rasterio.Affine.scale(9))
    with rasterio.open(path, "w", **profile) as raster:
        raster.write(values.astype("uint16"))
        raster.scales, raster.offsets = [scale] * 3, [offset] * 3
    return path


@pytest.mark.parametrize("settings", [{}, {"range": (0, 4000)}])
@pytest.mark.parametrize(
    ("trained", "other"),
    [
        (["scaled"], "offset"),
        (["offset"], "untagged"),
        (["untagged"], "offset"),
        (["offset", "scaled"], "halved"),
    ],
)
def test_one_reflectance_gives_one_picture(tmp_path, trained, other, settings):
    paths = [write(tmp_path / f"{name}.tif", *ENCODINGS[name]) for name in (*trained, other)]
    files = [Surveyed(path, (None,) * 3, False, None) for path in paths[:-1]]
    imagery = fit_pixels(files, ConfigDict(settings), None)
    card = ModelCard(("a",), 64, "crop", {"test_cfg": {}}, imagery=imagery)
    first, *others = (
        read_input(p, None, ModelCard.from_dict(card.to_dict()).imagery) for p in paths
    )
    assert all(np.abs(each - first.astype(int)).max() <= 1 for each in others)
    assert np.ptp(first) == 255 or settings


def prepared(path, **options):
    imagery = Imagery(stretch=Stretch((400.0,) * 3, (3000.0,) * 3))
    card = ModelCard(("a",), 64, "crop", {"test_cfg": {}}, imagery=imagery)
    return Detector(Backend(card), **options).prepare(path)


def test_a_stored_model_keeps_its_reading_and_says_so(tmp_path):
    tagged, plain = (
        prepared(write(tmp_path / f"{n}.tif", VALUES + 1000, *tags))
        for n, tags in enumerate([(1e-4, -0.1), ()])
    )
    assert np.array_equal(tagged.scene.read(), plain.scene.read())
    assert "offset tag is ignored" in tagged.notes[-1] and len(plain.notes) == 1


@pytest.mark.parametrize("values", [VALUES // 8, VALUES + 2600])
def test_a_scene_that_its_stretch_leaves_blank_is_refused(tmp_path, values):
    path = write(tmp_path / "a.tif", values)
    with pytest.raises(UserError, match=r"other units.*`range"):
        prepared(path)
    assert "black or white" in prepared(path, for_scoring=True).notes[-1]


@pytest.mark.parametrize("fine", [0.03, 0.05, 0.2])
@pytest.mark.parametrize("share", [3, 7])
def test_objects_of_one_size_on_the_ground_get_one_size_in_the_input(scenes, fine, share):
    data, sizes = read_dataset(scenes), [(fine, fine)] * share + [(0.5, 0.5)] * (10 - share)
    records = [
        replace(record, width=600, height=600, objects=Objects.of([[0, 0, 9 / size, 9 / size]]))
        for record, (size, _) in zip(data.records("train"), sizes, strict=True)
    ]
    data = replace(data, splits={"train": records})
    plan = plan_scale(data, CPU, {}, sizes)
    scale = fit_scale(data, sizes, plan["img_scale"], {"zoom": plan.get("crop_zoom")}, None)
    assert scale.mode == "crop" and 15 <= 9 / scale.gsd <= 33
