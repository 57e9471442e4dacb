import numpy as np
import pytest

from mmrs.datasets import read_dataset
from mmrs.imagery import open_scene

rasterio = pytest.importorskip("rasterio")


def write_scene(path, kind):
    pixels = np.random.default_rng(0).integers(0, 250, (4, 40, 1600))
    bands, dtype = {"deep": (1, "uint16"), "palette": (1, "uint8"), "alpha": (4, "uint8")}.get(
        kind, (3, "uint8")
    )
    profile = dict(driver="GTiff", width=1600, height=40, count=bands, dtype=dtype)
    nodata = 7 if kind == "deep" else None
    with rasterio.open(
        path, "w", nodata=nodata, transform=rasterio.Affine.scale(2), **profile
    ) as f:
        f.write(pixels[:bands].astype(dtype))
        if kind == "palette":
            f.write_colormap(1, {value: (value, 255 - value, 9, 255) for value in range(256)})
        if kind == "mask":
            f.write_mask(pixels[3] > 99)
        if kind == "bgr":
            f.descriptions = ("blue", "green", "red")


@pytest.mark.parametrize("kind", ["rgb", "bgr", "deep", "palette", "alpha", "mask", "png"])
def test_the_parts_show_the_scenes_own_pixels_and_boxes(sample, tmp_path, kind):
    scene = tmp_path / f"a & b.{'png' if kind == 'png' else 'tif'}"
    sample.image(scene, (1600, 40)) if kind == "png" else write_scene(scene, kind)
    starts = np.arange(10, 1600, 80)
    lines = (f"{x} 5 {x + 20} 5 {x + 20} 25 {x} 25 car 0\n" for x in starts)
    sample.write(scene.with_suffix(".txt"), "".join(lines))
    before = sorted(tmp_path.iterdir())

    data = read_dataset(tmp_path)
    (train,), (val,) = data.records("train"), data.records("val")
    assert (len(train.boxes), len(val.boxes), train.width + val.width) == (16, 4, 1600)
    assert [*train.boxes[:, 0], *(val.boxes[:, 0] + train.width)] == starts.tolist()
    assert "a strip of it is held out" in data.notes[-1]
    assert sorted(tmp_path.iterdir()) == before
    with open_scene(scene) as whole, open_scene(val.path) as part:
        expected = whole.read_values((train.width, 0, val.width, 40))
        np.testing.assert_equal(part.read_values((0, 0, val.width, 40)), expected)


def test_a_box_on_the_cut_is_learned_on_one_side_and_ignored_on_the_other(sample, tmp_path):
    sample.image(tmp_path / "a.png", (1600, 40))
    lines = (f"{x} 5 {x + 100} 5 {x + 100} 25 {x} 25 car 0\n" for x in range(0, 1500, 75))
    sample.write(tmp_path / "a.txt", "".join(lines))
    data = read_dataset(tmp_path)
    parts = data.records("train") + data.records("val")
    assert sum(len(part.boxes) for part in parts) == 20
    assert sum(part.objects.ignored.sum() for part in parts) == 1
