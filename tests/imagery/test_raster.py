import numpy as np
import pytest
import rasterio
import rasterio.shutil
from PIL import Image
from rasterio.enums import ColorInterp
from rasterio.env import get_gdal_config
from rasterio.transform import Affine

from mmrs.errors import UserError
from mmrs.imagery import Imagery, check_complete, open_scene, read_image, read_input
from mmrs.imagery.gdal import block_cache

PIXELS = np.random.default_rng(0).integers(1, 256, (64, 80, 3), dtype=np.uint8)
TRANSFORM = Affine(0.5, 0, 500_000, 0, -0.5, 4_000_000)


def write(path, values, meanings=None, **profile):
    height, width, count = values.shape
    profile = {"driver": "GTiff", "crs": "EPSG:32631", "transform": TRANSFORM, **profile}
    with rasterio.open(
        path, "w", width=width, height=height, count=count, dtype=values.dtype, **profile
    ) as dataset:
        if meanings:
            dataset.colorinterp = [ColorInterp[name] for name in meanings]
        dataset.write(values.transpose(2, 0, 1))
    return path


def write_vrt(path, source):
    path.write_text(
        '<VRTDataset rasterXSize="80" rasterYSize="64"><VRTRasterBand dataType="Byte" band="1">'
        f"{source}</VRTRasterBand></VRTDataset>"
    )
    return path


def source(name):
    return f'<SimpleSource><SourceFilename relativeToVRT="1">{name}</SourceFilename></SimpleSource>'


@pytest.mark.parametrize(
    "profile",
    [
        {},
        {"tiled": True, "blockxsize": 16, "blockysize": 16, "compress": "lzw"},
        {"interleave": "band", "BIGTIFF": "YES"},
        {"BIGTIFF": "YES", "ENDIANNESS": "BIG"},
        {"driver": "COG"},
        {"driver": "HFA"},
        {"driver": "JP2OpenJPEG", "REVERSIBLE": "YES", "QUALITY": 100},
    ],
)
def test_layout_does_not_change_pixels(tmp_path, profile):
    path = write(tmp_path / "a.tif", PIXELS, **profile)
    rasterio.shutil.copy(path, tmp_path / "a.vrt", driver="VRT")
    for name in ("a.tif", "a.vrt"):
        with open_scene(tmp_path / name) as scene:
            assert np.array_equal(scene.read((7, 9, 30, 20)), PIXELS[9:29, 7:37])
            assert (scene.georeference.transform, scene.georeference.crs.to_epsg()) == (
                TRANSFORM,
                32631,
            )


def test_bands_follow_the_file_or_the_user_and_are_never_guessed(tmp_path):
    bgrn = np.dstack([PIXELS[..., ::-1], PIXELS[..., :1]])
    tagged = write(tmp_path / "a.tif", bgrn, ["blue", "green", "red", "undefined"])
    assert np.array_equal(read_image(tagged), PIXELS)
    untagged = write(tmp_path / "b.tif", bgrn, photometric="minisblack")
    with pytest.raises(UserError, match=r"`bands=\[3,2,1\]`"):
        read_input(untagged, None, Imagery())
    with open_scene(untagged, [3, 2, 1]) as scene:
        assert np.array_equal(scene.read(), PIXELS)
    with pytest.raises(UserError, match="from 1 to 4"):
        open_scene(untagged, [0, 1, 2])


@pytest.mark.parametrize(
    ("dtype", "fill", "nodata"),
    [("uint16", 65535, 65535), ("uint16", 0, None), ("int16", -9, -9), ("float32", np.nan, None)],
)
def test_fill_does_not_enter_the_stretch(tmp_path, dtype, fill, nodata):
    values = PIXELS.astype(dtype) * 4 + 300
    padded = np.concatenate([values, np.full_like(values, fill)], axis=1)
    clean = read_image(write(tmp_path / "clean.tif", values))
    collared = read_image(write(tmp_path / "collared.tif", padded, nodata=nodata))
    assert np.array_equal(collared[:, :80], clean)


def test_stretch_finds_data_between_the_sampled_patches(tmp_path):
    values = np.zeros((2400, 2400, 1), np.uint16)
    values[110:174, 110:190] = PIXELS[..., :1].astype(np.uint16) * 4
    assert read_image(write(tmp_path / "a.tif", values), (110, 110, 80, 64)).std() > 60


def test_nodata_is_reported_but_keeps_its_value(tmp_path):
    pixels = PIXELS.copy()
    pixels[:4] = 255
    with open_scene(write(tmp_path / "a.tif", pixels, nodata=255)) as scene:
        read, valid = scene.read_masked()
    assert np.array_equal(read, pixels)
    assert not valid[:4].any() and valid[4:].all()


def test_a_world_file_places_a_png(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    (tmp_path / "a.pgw").write_text("0.5\n0\n0\n-0.5\n500000.25\n3999999.75\n")
    with open_scene(tmp_path / "a.png") as scene:
        assert scene.georeference.transform == TRANSFORM


@pytest.mark.parametrize("compress", ["none", "deflate"])
def test_a_truncated_geotiff_is_refused(tmp_path, compress):
    path = write(tmp_path / "a.tif", PIXELS, compress=compress)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(UserError, match="truncated"):
        check_complete(path)
    with pytest.raises(UserError, match="truncated"):
        read_image(write_vrt(tmp_path / "a.vrt", source("a.tif")))


@pytest.mark.parametrize(
    "xml",
    [
        source("absent.tif"),
        source("/vsizip/absent.zip/a.tif"),
        source("file:///absent.tif"),
        source("absent.tif").lower(),
        '<SimpleSource SourceFilename="absent.tif"/>',
    ],
)
def test_a_vrt_may_name_only_plain_local_files(tmp_path, xml):
    write_vrt(tmp_path / "inner.vrt", xml)
    write_vrt(tmp_path / "outer.vrt", source("inner.vrt"))
    for name in ("inner.vrt", "outer.vrt"):
        with pytest.raises(UserError, match="not a file on this machine"):
            open_scene(tmp_path / name)


def test_a_vrt_loop_and_a_source_of_another_format_are_refused(tmp_path):
    with pytest.raises(UserError, match="loop"):
        open_scene(write_vrt(tmp_path / "a.vrt", source("a.vrt")))
    write(tmp_path / "grid.asc", PIXELS[..., :1], driver="AAIGrid")
    with pytest.raises(UserError, match=r"grid\.asc"):
        open_scene(write_vrt(tmp_path / "b.vrt", source("grid.asc")))


def test_a_sweep_bounds_the_block_cache_and_restores_it(tmp_path):
    before = get_gdal_config("GDAL_CACHEMAX")
    with open_scene(write(tmp_path / "a.tif", PIXELS)) as scene, scene.sweeping(32):
        scene.read()
        with block_cache(2**25):  # of another sweep, which adds to this one's few kB
            assert 2**25 < get_gdal_config("GDAL_CACHEMAX") < 2**25 + 2**20
        assert get_gdal_config("GDAL_CACHEMAX") == 2**24
    assert get_gdal_config("GDAL_CACHEMAX") == before
