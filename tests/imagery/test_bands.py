"""Files of any bands, and values beyond 8 bits, as people really save them."""

import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mmrs.errors import UserError
from mmrs.imagery import Imagery, Stretch, open_scene, opening, read_image, read_input, resize
from mmrs.imagery.bands import Bands

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
RNG = np.random.default_rng(0)
WORLDVIEW = ("coastal", "blue", "green", "yellow", "red", "red edge", "nir1", "nir2")


def write(path, values, names=None, **profile):
    height, width, count = values.shape
    shape = {"width": width, "height": height, "count": count, "dtype": values.dtype}
    with rasterio.open(path, "w", "GTiff", **shape, **profile) as dataset:
        dataset.write(values.transpose(2, 0, 1))
        if names:
            dataset.descriptions = names
    return path


@given(st.permutations(range(8)))
def test_named_bands_are_found_in_any_order(order):
    bands = Bands.of([5, 3, 7, 8], WORLDVIEW)
    names = tuple(WORLDVIEW[index] for index in order)
    assert [names[n - 1] for n in bands.find("a.tif", names)] == ["red", "green", "nir1", "nir2"]


@pytest.mark.parametrize(
    ("learned", "names", "expected"),
    [
        (("red", "green", "blue", None), ("blue", "green", "red", None), [3, 2, 1, 4]),
        (("blue", "green", "red", "nir"), (None,) * 4, [1, 2, 3, 4]),
        ((None,) * 4, ("red", "green", "blue", "alpha"), [1, 2, 3, 4]),
        (("vv", "vh"), ("hh", "hv"), None),
        (("blue", "green", "red", "nir"), ("red", "green", "blue"), None),
        ((None,) * 4, (None,) * 8, None),
    ],
)
def test_bands_are_matched_or_refused(learned, names, expected):
    bands = Bands.of(range(1, len(learned) + 1), learned)
    if expected:
        assert bands.find("a.tif", names) == expected
    else:
        with pytest.raises(UserError, match=r"a\.tif has .* `bands`"):
            bands.find("a.tif", names)


def test_a_picture_of_eight_bands_shows_their_colours(tmp_path):
    values = RNG.integers(256, size=(9, 12, 8), dtype=np.uint8)
    path = write(tmp_path / "a.tif", values, [name.title() for name in WORLDVIEW])
    assert np.array_equal(read_image(path, bands=range(1, 9)), values[..., [4, 2, 1]])
    assert np.array_equal(read_image(path, bands=["NIR1", 5, "green"]), values[..., [6, 4, 2]])
    means = values.reshape(3, 3, 4, 3, 8).mean((1, 3))
    assert np.abs(resize(values, 4, 3) - means).max() <= 0.5


def test_the_advice_for_two_bands_works(tmp_path):
    path = write(tmp_path / "a.tif", RNG.normal(size=(9, 9, 2)).astype(np.float32))
    with pytest.raises(UserError, match=r"Name one to read as grey, as in `bands=\[1\]`\."):
        read_input(path, None, Imagery())
    assert read_image(path, bands=[1]).shape == (9, 9, 3)


@pytest.mark.parametrize(("fourth", "is_mask"), [(255, True), (120, False)])
def test_a_band_tagged_as_alpha_masks_only_if_it_looks_like_a_mask(tmp_path, fourth, is_mask):
    values = np.full((8, 8, 4), (40, 90, 60, fourth), np.uint8)
    values[4:, :, 3] = 0
    with open_scene(write(tmp_path / "a.tif", values), [1, 2, 3]) as scene:
        assert scene.band_names[3] == ("alpha" if is_mask else None)
        assert scene.read()[6, 0].tolist() == ([0, 0, 0] if is_mask else [40, 90, 60])


@pytest.mark.parametrize("has_rasterio", [True, False])
def test_pages_are_bands_and_white_may_be_zero(tmp_path, monkeypatch, has_rasterio):
    values = RNG.integers(256, size=(9, 12, 3), dtype=np.uint8)
    first, *rest = (Image.fromarray(values[..., band]) for band in range(3))
    first.save(tmp_path / "pages.tif", save_all=True, append_images=rest)
    write(tmp_path / "negative.tif", 255 - values[..., :1], photometric="miniswhite")
    if not has_rasterio:
        monkeypatch.setattr(opening, "find_spec", lambda name: None)
    assert np.array_equal(read_image(tmp_path / "pages.tif"), values)
    assert np.array_equal(read_image(tmp_path / "negative.tif")[..., 0], values[..., 0])


@pytest.mark.parametrize(("level", "objects"), [(300, 3000), (3000, 900), (300, None), (-22, 4)])
def test_bare_ground_is_not_stretched_to_its_noise(level, objects):
    values = RNG.normal(level, abs(level) / 40, (300, 300, 1)).astype(np.float32)
    if objects:
        values[100:110, 100:120] = objects
    pixels = open_scene(values).read()[..., 0].astype(int)
    ground = pixels[:90]
    assert ground.std() < 6 and 20 < ground.mean() < 160
    assert objects is None or abs(pixels[105, 110] - ground.mean()) > 120


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [("float32", -9999), ("float32", -3.4e38), ("int16", -32768), ("uint16", 65535)],
)
def test_an_untagged_fill_reads_as_a_tagged_one(tmp_path, dtype, fill):
    values = RNG.uniform(5, 900, (40, 60, 1)).astype(dtype)
    values[:, :25] = fill
    tagged = read_image(write(tmp_path / "a.tif", values, nodata=float(values[0, 0, 0])))
    assert np.array_equal(read_image(write(tmp_path / "b.tif", values)), tagged)
    assert tagged[:, 25:].std() > 60


def test_only_a_stated_range_applies_to_8_bits():
    values = np.array([[50, 100, 150]], np.uint8)
    stated, fitted = Stretch.of_range((50, 150)), Stretch((50.0,), (150.0,))
    assert open_scene(values, None, stated).read()[0, :, 0].tolist() == [0, 128, 255]
    assert open_scene(values, None, fitted).read()[0, :, 0].tolist() == [50, 100, 150]


@pytest.mark.parametrize("suffix", [".jpg", ".tif"])
def test_damage_inside_jpeg_data_is_refused_and_padding_is_not(tmp_path, suffix):
    values = resize(RNG.integers(256, size=(32, 32, 3), dtype=np.uint8), 256, 256)
    path = tmp_path / f"a{suffix}"
    if suffix == ".tif":
        write(path, values, compress="jpeg", tiled=True)
    else:
        Image.fromarray(values).save(path)
        expected = read_image(path)
        path.write_bytes(path.read_bytes()[:-2] + bytes(200) + b"\xff\xd9")
        assert np.array_equal(read_image(path), expected)
    content = path.read_bytes()
    middle = len(content) // 2
    path.write_bytes(content[:middle] + b"\xff\xd3" * 150 + content[middle + 300 :])
    with pytest.raises(UserError, match=f"a{suffix}: the image is truncated or damaged"):
        read_image(path)
