"""Web tiles, in folders or in a database, are one scene."""

import itertools
import math

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from PIL import Image
from rasterio import Affine

from mmrs import UserError, read_dataset
from mmrs.imagery import open_scene
from mmrs.inference.inputs import find_images


def lonlat_of(zoom, x, y):
    """By OpenStreetMap's formula."""
    return x / 2**zoom * 360 - 180, math.degrees(
        math.atan(math.sinh(math.pi * (1 - y / 2 ** (zoom - 1))))
    )


@pytest.mark.parametrize("from_south", [False, True])
def test_a_folder_of_web_tiles_is_one_scene(tmp_path, from_south):
    colours = {(0, 0): (200, 10, 10), (1, 0): (90, 90, 90), (1, 1): (10, 10, 200)}
    for ((x, y), colour), mode in zip(colours.items(), ("RGBA", "L", "P"), strict=True):
        row = 2**18 - 1 - (87_000 + y) if from_south else 87_000 + y
        (path := tmp_path / f"map/18/{133_000 + x}/{row}.png").parent.mkdir(
            parents=True, exist_ok=True
        )
        Image.new("RGB", (256, 256), colour).convert(mode, palette=Image.Palette.ADAPTIVE).save(
            path
        )
    (tmp_path / "map/3/4").mkdir(parents=True)
    Image.new("RGB", (256, 256)).save(tmp_path / "map/3/4/2.png")
    if from_south:
        (tmp_path / "map/tilemapresource.xml").touch()
    assert find_images([tmp_path], print) == [tmp_path / "map"]
    with open_scene(tmp_path / "map") as scene:
        pixels, valid = scene.read_masked()
        corner = scene.georeference.to_lonlat(np.array([[512.0, 512]]))[0]
    assert corner == pytest.approx(lonlat_of(18, 133_002, 87_002), abs=1e-9)
    assert {(x, y): tuple(pixels[256 * y + 9, 256 * x + 9]) for x, y in colours} == colours
    assert not valid[256:, :256].any() and valid[:256].all()


@pytest.mark.parametrize(
    ("name", "is_placed"), [("OAM-1238448-1046528-21", True), ("img-1-2-15", False)]
)
def test_a_tile_is_placed_by_its_name_unless_the_numbers_only_count(tmp_path, name, is_placed):
    Image.new("RGB", (256, 256)).save(path := tmp_path / f"{name}.png")
    place = open_scene(path).georeference
    assert place.is_on_earth == is_placed
    if is_placed:
        assert place.to_lonlat(np.zeros((1, 2)))[0] == pytest.approx(
            lonlat_of(21, 1238448, 1046528)
        )


@pytest.mark.parametrize(("driver", "name"), [("GPKG", "ortho.gpkg"), ("MBTiles", "ortho.mbtiles")])
def test_a_database_of_tiles_is_a_scene(tmp_path, driver, name):
    step = 2 * math.pi * 6378137 / 2**26
    grid = Affine(step, 0, 2560 * 256 * step, 0, -step, 5120 * 256 * step)
    values = np.random.default_rng(0).integers(1, 250, (3, 64, 96), np.uint8)
    source = tmp_path / "source.tif"
    with rasterio.open(source, "w", "GTiff", 96, 64, 3, "EPSG:3857", grid, np.uint8) as file:
        file.write(values)
    (folder := tmp_path / "in").mkdir()
    rasterio.shutil.copy(source, folder / name, driver, TILE_FORMAT="PNG", RESAMPLING="NEAREST")
    assert find_images([folder], print) == [folder / name]
    with open_scene(folder / name) as scene:
        assert np.array_equal(scene.read((0, 0, 90, 60)), values.transpose(1, 2, 0)[:60, :90])
    with pytest.raises(UserError, match="holds 1 images, but no labels"):
        read_dataset(folder)


def put_tiles(folder, zoom, columns, rows, grey):
    for x, y in itertools.product(columns, rows):
        (path := folder / f"{zoom}/{x}/{y}.png").parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (256, 256), grey).save(path)


def test_each_place_of_a_tile_cache_is_read_at_the_zoom_that_has_it(tmp_path):
    put_tiles(tmp_path, 19, range(266_000, 266_004), range(174_000, 174_002), 190)
    put_tiles(tmp_path, 18, range(133_000, 133_003), [87_000], 180)  # reaches further east
    put_tiles(tmp_path, 20, [532_000], [348_000], 200)  # adds nothing
    put_tiles(tmp_path, 12, [2078, 2079], [1359], 120)
    found = find_images([tmp_path], print)
    assert "zoom 20" in "".join(found.notes) and "zoom 12" in "".join(found.losses)
    with open_scene(*found) as scene:
        assert scene.read()[256, 128::256, 0].tolist() == [190] * 4 + [180] * 2
    with open_scene(*find_images([tmp_path / "18"], print)) as scene:
        assert scene.read()[128, 128::256, 0].tolist() == [180] * 3
    assert open_scene(tmp_path).width == 256  # as a layer of an earlier release knows it
