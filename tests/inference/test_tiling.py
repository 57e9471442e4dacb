import threading

import cv2
import numpy as np
import pytest

from mmrs.errors import UserError
from mmrs.geometry import Boxes, Objects
from mmrs.geometry.tiles import plan_tiles
from mmrs.imagery import open_scene
from mmrs.inference import tiling
from mmrs.inference.tiling import Feed, PreparedImage, view_tiles
from mmrs.loading.prefetch import read_ahead

BOXES = [[0, 0, 16, 12], [52, 48, 72, 68], [100, 20, 280, 40], [284, 180, 300, 200]]


def painted(width=300, height=200):
    image = np.zeros((height, width, 3), np.uint8)
    for x1, y1, x2, y2 in BOXES:
        image[y1:y2, x1:x2] = 255
    return image


def find_white(images):
    for image in images:
        stats = cv2.connectedComponentsWithStats(np.uint8(image[..., 0] > 127))[2][1:]
        yield Objects.of(Boxes.from_xywh(stats[:, :4]))


def sweep(scene, tiles, detect, tile, zoom=(1.0, 1.0), batch_size=4, workers=0):
    image = PreparedImage(scene, tiles, zoom, Feed((tile, tile), batch_size))
    batches = view_tiles(image.read(), lambda images, _: detect(images), workers)
    return image.merged([view for batch in batches for view in batch])


def detect_tiled(image, detect, tile, **options):
    with open_scene(image) as scene:
        return sweep(scene, plan_tiles((scene.width, scene.height), tile), detect, tile, **options)


@pytest.mark.parametrize("seed", range(20))
def test_tiles_cover_the_scene_with_the_overlap_asked(seed):
    width, tile, overlap = np.random.default_rng(seed).integers([1, 65, 1], [2000, 300, 64])
    tiles = plan_tiles((width, 50), tile, overlap)
    assert tiles[0].tolist() == [0, 0, min(tile, width), 50] and tiles[-1, 2] == width
    assert (tiles[:-1, 2] - tiles[1:, 0] >= overlap).all()
    assert len(tiles) == 1 or (len(tiles) - 1) * (tile - overlap) + overlap < width


@pytest.mark.parametrize("seed", range(100))
def test_fitted_tiles_are_as_few_and_as_small_as_the_overlap_allows(seed):
    rng = np.random.default_rng(seed)
    width, overlap, zoom = rng.integers(1, 5000), rng.integers(1, 64), rng.choice([1, 0.37, 2.5])
    tiles = plan_tiles((width, 50), 256, overlap, (zoom, 1), 32)
    assert len(tiles) == len(plan_tiles((width, 50), 320, overlap, (zoom, 1)))
    assert tiles[0, 0] == 0 and tiles[-1, 2] == width
    assert ((tiles[:-1, 2] - tiles[1:, 0]) * zoom >= overlap).all()
    least = (width * zoom + (len(tiles) - 1) * overlap) / len(tiles)
    assert least - 1e-6 <= tiles[0, 2] * zoom <= min(least + 32 + 2 * zoom, 320 + zoom)


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize(("tile", "batch"), [(64, 1), (96, 5), (256, 2), (512, 2)])
def test_objects_in_a_file_come_back_in_its_pixels(tmp_path, tile, batch, workers):
    cv2.imwrite(str(tmp_path / "a.tif"), painted())
    found = detect_tiled(tmp_path / "a.tif", find_white, tile, batch_size=batch, workers=workers)
    assert sorted(found.boxes.values.tolist()) == BOXES


@pytest.mark.parametrize("zoom", [(0.5, 0.5), (2.0, 2.0), (0.4, 1.3)])
@pytest.mark.parametrize("strip_pixels", [2**24, 3000])
def test_resampled_tiles_report_in_the_scenes_pixels(monkeypatch, zoom, strip_pixels):
    monkeypatch.setattr(tiling, "_STRIP_PIXELS", strip_pixels)
    tiles = plan_tiles((300, 200), 64, 16, zoom)
    found = sweep(open_scene(painted()), tiles, find_white, 64, zoom)
    assert np.array(sorted(found.boxes.values.tolist())) == pytest.approx(np.array(BOXES), abs=1.3)


def test_empty_tiles_never_reach_the_network():
    shown = []
    found = detect_tiled(painted(1000, 1000), lambda b: shown.extend(b) or find_white(b), 64)
    assert len(found) == len(BOXES)
    assert all(tile.any() for tile in shown)
    assert len(detect_tiled(np.zeros((200, 200, 3), np.uint8), None, 64)) == 0


def test_the_next_item_is_read_while_this_one_is_in_use():
    second_started = threading.Event()

    def items():
        yield 1
        second_started.set()
        raise UserError("unreadable")

    ahead = read_ahead(items())
    assert next(ahead) == 1 and second_started.wait(30)
    with pytest.raises(UserError, match="unreadable"):
        next(ahead)
