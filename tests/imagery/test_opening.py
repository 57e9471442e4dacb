import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from mmrs.errors import UserError
from mmrs.imagery import check_complete, open_scene, opening, read_image, scene

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 56, 3), dtype=np.uint8)


@pytest.fixture(params=["with rasterio", "without rasterio"])
def either_reader(request, monkeypatch):
    if request.param == "without rasterio":
        monkeypatch.setattr(opening, "find_spec", lambda name: None)


@pytest.mark.parametrize("suffix", [".png", ".TIF", ".bmp"])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P", "1"])
def test_every_mode_reads_as_pillow_shows_it(tmp_path, either_reader, suffix, mode):
    path = tmp_path / f"снимок 影像{suffix}"
    Image.fromarray(PIXELS).convert(mode).save(path)
    expected = np.array(Image.open(path).convert("RGB"))
    assert np.array_equal(read_image(path), expected)
    assert np.array_equal(read_image(path, (3, 5, 20, 10)), expected[5:15, 3:23])
    assert check_complete(path) == (56, 40)


@pytest.mark.parametrize("suffix", [".jpg", ".tif"])
def test_cmyk_is_converted(tmp_path, either_reader, suffix):
    path = tmp_path / f"a{suffix}"
    Image.new("RGB", (16, 16), (200, 100, 30)).convert("CMYK").save(path)
    assert read_image(path)[8, 8].tolist() == pytest.approx([200, 100, 30], abs=3)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_applies_to_size_and_pixels(tmp_path, suffix, orientation):
    path = tmp_path / f"a{suffix}"
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(PIXELS).save(path, exif=exif, lossless=True)
    with path.open("rb") as file:
        expected = ImageOps.exif_transpose(Image.open(file))
    assert check_complete(path) == expected.size
    assert np.abs(read_image(path).astype(int) - np.array(expected)).max() <= 2


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_transparent_pixels_are_black(tmp_path, either_reader, suffix, mode):
    image = Image.fromarray(PIXELS).convert(mode)
    expected = np.array(image.convert("RGB"))
    expected[:10] = 0
    image.putalpha(Image.fromarray(np.uint8(255 * (np.indices((40, 56))[0] >= 10))))
    image.save(tmp_path / f"a{suffix}")
    assert np.array_equal(read_image(tmp_path / f"a{suffix}"), expected)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_eleven_bit_data_fills_the_range_and_crops_share_the_stretch(tmp_path, suffix):
    values = (PIXELS.astype(np.uint16) * 4 + np.arange(56)[:, None] * 16 + 1).astype(np.uint16)
    path = tmp_path / f"a{suffix}"
    cv2.imwrite(str(path), values[..., ::-1])
    low, high = np.percentile(values, [0.5, 99.5], axis=(0, 1))
    expected = ((values - low) / (high - low)).clip(0, 1) * 255
    assert np.abs(read_image(path) - expected).max() <= 0.501
    assert np.array_equal(read_image(path, (0, 0, 8, 8)), read_image(path)[:8, :8])


def test_an_8_bit_picture_saved_as_16_bits_is_unchanged(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), (PIXELS // 2).astype(np.uint16)[..., ::-1] * 257)
    assert np.array_equal(read_image(tmp_path / "a.png"), PIXELS // 2)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".bmp", ".webp"])
@pytest.mark.parametrize("kept", [0, 0.005, 0.02, 0.5, 0.95])
def test_truncated_files_are_refused(tmp_path, either_reader, suffix, kept):
    path = tmp_path / f"cut{suffix}"
    Image.fromarray(PIXELS).save(path)
    content = path.read_bytes()
    path.write_bytes(content[: int(len(content) * kept)])
    for read in (read_image, check_complete):
        with pytest.raises(UserError, match="cut"):
            read(path)


def test_trailing_bytes_and_a_wrong_suffix_are_harmless(tmp_path):
    path = tmp_path / "a.png"
    Image.fromarray(PIXELS).save(path, format="JPEG")
    expected = read_image(path)
    path.write_bytes(path.read_bytes() + b"a phone's video clip")
    assert check_complete(path) == (56, 40)
    assert np.array_equal(read_image(path), expected)


def test_missing_and_foreign_files_are_named(tmp_path, either_reader):
    (tmp_path / "page.jpg").write_text("<html>Not found</html>")
    for name in ("page.jpg", "absent.jpg"):
        with pytest.raises(UserError, match=name):
            check_complete(tmp_path / name)


def test_pixel_limit_refuses_whole_reads_but_not_windows(tmp_path, monkeypatch):
    monkeypatch.setattr(scene, "MAX_PIXELS", 1000)
    for name in ("a.png", "a.tif"):
        Image.fromarray(PIXELS).save(tmp_path / name)
        with pytest.raises(UserError, match="limit of 1,000 pixels"):
            read_image(tmp_path / name)
    assert np.array_equal(read_image(tmp_path / "a.tif", (0, 0, 9, 9)), PIXELS[:9, :9])


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_large_pictures_are_streamed_with_the_same_pixels(tmp_path, monkeypatch, suffix):
    path = tmp_path / f"a{suffix}"
    Image.fromarray(PIXELS).save(path, subsampling=0)
    expected = read_image(path)
    monkeypatch.setattr(opening, "_STREAMED_PIXELS", 100)
    assert np.abs(read_image(path).astype(int) - expected).max() <= 2
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(UserError, match="truncated"):
        read_image(path)


def test_arrays_follow_the_same_rules():
    assert np.array_equal(open_scene(PIXELS, bands=[3, 2, 1]).read(), PIXELS[..., ::-1])
    assert np.array_equal(open_scene(PIXELS[..., 0]).read(), PIXELS[..., [0, 0, 0]])
    with pytest.raises(UserError, match=r"\(3, 40, 56\)"):
        open_scene(PIXELS.transpose(2, 0, 1))
