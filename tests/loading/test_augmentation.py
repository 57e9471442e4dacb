"""Plans and both renderers, against mmyolo's transforms and against the pixels themselves."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import shapely
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mmdet.structures.bbox import HorizontalBoxes
from mmyolo.datasets.transforms import Mosaic, Mosaic9, YOLOv5HSVRandomAug
from scipy import ndimage

from mmrs.geometry import Boxes, Objects, RotatedBoxes
from mmrs.loading.plans import (
    Augmentation,
    Collage,
    Plan,
    Tile,
    aimed,
    mosaic4,
    mosaic9,
    plan_sample,
)
from mmrs.loading.render_opencv import render
from mmrs.loading.render_torch import render_batch

SIZE = 64
GEOMETRY = Augmentation(
    mosaic=0.8,
    mosaic9=0.4,
    scale=(0.5, 1.6),
    translate=0.1,
    flip=0.5,
    flip_vertical=0.5,
    transpose=0.5,
)


@dataclass
class Picture:
    pixels: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray

    @property
    def objects(self):
        return Objects.of(self.boxes, self.labels)

    @property
    def size(self):
        return self.pixels.shape[1::-1]


def pictures(rng, count=9, noise=False):
    """Black images of mixed shapes, each with one rectangle whose channel is its label."""
    made = []
    for _ in range(count):
        height, width = rng.permutation([SIZE, rng.integers(40, SIZE + 1)])
        pixels = np.zeros((height, width, 3), np.uint8)
        (x, y), (w, h), label = rng.integers(6, 18, 2), rng.integers(8, 16, 2), rng.integers(3)
        pixels[y : y + h, x : x + w, label] = 255
        if noise:
            pixels = ndimage.uniform_filter(
                rng.integers(256, size=pixels.shape, dtype=np.uint8), (3, 3, 0)
            )
        made.append(Picture(pixels, np.array([[x, y, x + w, y + h]], float), np.array([label])))
    return made


def draw(plan, size=SIZE):
    return render(plan, lambda source: source.pixels, size)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("count", [4, 9])
def test_mosaics_equal_mmyolos(count, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    sources = pictures(rng, count, noise=True)
    if count == 4:
        point = rng.integers(SIZE // 2, 3 * SIZE // 2, size=2)
        tiles, transform, draws = mosaic4(sources, point), Mosaic, iter(point / SIZE)
    else:
        point = rng.integers(SIZE, size=2)
        tiles, transform, draws = mosaic9(sources, SIZE, point), Mosaic9, iter(point)
    monkeypatch.setattr(np.random, "uniform", lambda *_: next(draws))
    first, *rest = (
        {
            "img": s.pixels,
            "gt_bboxes": HorizontalBoxes(s.boxes),
            "gt_bboxes_labels": s.labels,
            "gt_ignore_flags": np.zeros(1, bool),
        }
        for s in sources
    )
    theirs = transform((SIZE, SIZE)).mix_img_transform({**first, "mix_results": rest})["img"]
    plan = Plan([Collage(tiles, 2 * SIZE, np.eye(3), 1.0)], np.ones(3), None)
    np.testing.assert_array_equal(draw(plan, 2 * SIZE), theirs)


def test_hsv_equals_mmyolos(monkeypatch):
    source, draws = pictures(np.random.default_rng(0), 1, noise=True)[0], np.array([0.9, -0.6, 0.7])
    plan = Plan([Collage([Tile(source, 0, 0)], SIZE, np.eye(3), 1.0)], np.ones(3), None)
    monkeypatch.setattr(np.random, "uniform", lambda *_: draws)
    theirs = YOLOv5HSVRandomAug().transform({"img": draw(plan)[..., ::-1].copy()})["img"][..., ::-1]
    np.testing.assert_array_equal(
        draw(replace(plan, hsv_gains=1 + draws * [0.015, 0.7, 0.4])), theirs
    )


@settings(max_examples=150)
@given(st.integers(0, 2**32), st.sampled_from([0, 0.75]))
def test_labels_lie_on_their_objects(seed, aim):
    rng = np.random.default_rng(seed)
    pool = pictures(rng)
    plan = plan_sample(pool[0], pool, SIZE, replace(GEOMETRY, aim=aim), 0.0, rng)
    image = draw(plan).astype(int)
    for label in range(3):
        painted = image[..., label] - image[..., label - 1] > 127
        boxes = plan.objects.boxes.values[plan.objects.labels == label]
        for x1, y1, x2, y2 in np.rint(boxes + np.array([0.6, 0.6, -0.6, -0.6])).astype(int):
            assert painted[y1:y2, x1:x2].all()
        for rows, columns in ndimage.find_objects(ndimage.label(painted)[0]):
            seen = np.array([columns.start, rows.start, columns.stop, rows.stop])
            if min(seen[2:] - seen[:2]) > 8:  # too large to be a dropped remnant
                assert np.abs(boxes - seen).max(1).min() < 1


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.booleans())
def test_the_renderers_agree(seed, with_hsv):
    rng = np.random.default_rng(seed)
    pool = pictures(rng, noise=True)
    recipe = replace(
        GEOMETRY, aim=0.5, mixup=0.5, mixup_beta=8, hsv=(0.015, 0.7, 0.4) if with_hsv else (0, 0, 0)
    )
    plans = [plan_sample(source, pool, SIZE, recipe, 0.0, rng) for source in pool[:3]]
    batch = render_batch(plans, lambda s: torch.from_numpy(s.pixels), SIZE, torch.device("cpu"))
    error = np.abs(batch.permute(0, 2, 3, 1).numpy() - np.stack([draw(plan) for plan in plans]))
    # OpenCV rounds hue, saturation and value to 8 bits.
    assert error.mean() < (1.5 if with_hsv else 0.6)
    assert np.quantile(error, 0.999) < (8 if with_hsv else 3)


def test_the_batch_renderer_keeps_every_tensor_on_its_device():
    rng, device = np.random.default_rng(0), torch.device("meta")
    pool = pictures(rng)
    plans = [plan_sample(pool[0], pool, SIZE, replace(GEOMETRY, mixup=1, hsv=(0.1,) * 3), 0.0, rng)]
    batch = render_batch(plans, lambda s: torch.from_numpy(s.pixels).to(device), SIZE, device)
    assert (batch.device, batch.shape) == (device, (1, 3, SIZE, SIZE))


@settings(max_examples=100)
@given(st.integers(0, 2**32))
def test_an_aimed_tile_covers_the_same_ground_and_shows_its_object(seed):
    rng = np.random.default_rng(seed)
    (source,) = pictures(rng, 1)
    tile = Tile(source, *rng.integers(-20, 20, 2).tolist())
    window = (0, 0, *rng.integers(36, SIZE, 2).tolist())
    slid = aimed(tile, window, rng)
    x1, y1, x2, y2 = tile.clipped(*window)
    assert slid.clipped(-999, -999, 999, 999) == (x1, y1, x2, y2)
    box = source.boxes[0] + [slid.x, slid.y] * 2
    assert (box == box.clip([x1, y1] * 2, [x2, y2] * 2)).all()


def test_aiming_gives_an_images_classes_equal_chances_and_leaves_empty_images():
    rng, pixels = np.random.default_rng(0), np.zeros((SIZE, SIZE, 3), np.uint8)
    boxes, labels = np.array([[2.0, 2, 6, 6]] * 9 + [[50, 50, 54, 54]]), np.array([0] * 9 + [1])
    tile = Tile(Picture(pixels, boxes, labels), 0, 0)
    shows_the_rare_one = [aimed(tile, (0, 0, 16, 16), rng).x < -20 for _ in range(400)]
    assert np.mean(shows_the_rare_one) == pytest.approx(0.5, abs=0.08)
    empty = Tile(Picture(pixels, boxes[:0], labels[:0]), 0, 0)
    assert aimed(empty, (0, 0, 16, 16), rng) is empty


def test_a_tiny_object_keeps_its_label():
    speck = Picture(
        np.zeros((SIZE, SIZE, 3), np.uint8), np.array([[30, 30, 31.5, 32]]), np.array([0])
    )
    plan = plan_sample(
        speck, [speck], SIZE, Augmentation(scale=(0.5, 0.5)), 0.0, np.random.default_rng(0)
    )
    np.testing.assert_allclose(plan.objects.boxes.values, [[31, 31, 31.75, 32]])


def test_mixing_stops_at_its_share_of_the_run():
    rng = np.random.default_rng(0)
    pool, recipe = pictures(rng), Augmentation(mosaic=1, mixup=1, mosaic_until=0.9)
    for progress, tiles in ((0.89, [4, 4]), (0.9, [1]), (0.99, [1])):
        plan = plan_sample(pool[0], pool, SIZE, recipe, progress, rng)
        assert [len(collage.tiles) for collage in plan.collages] == tiles


class TurnedPicture(Picture):
    @property
    def objects(self):
        return Objects.of(RotatedBoxes.of_corners(Boxes(self.boxes).corners), self.labels)


@settings(max_examples=40)
@given(st.integers(0, 2**32))
def test_turned_labels_cover_their_objects_pixels_in_both_renderers(seed):
    rng = np.random.default_rng(seed)
    pool = [TurnedPicture(**vars(each)) for each in pictures(rng)]
    plan = plan_sample(
        pool[0], pool, SIZE, replace(GEOMETRY, rotate=180, aim=0.5, scale=(1, 1.6)), 0.0, rng
    )
    image = draw(plan).astype(int)
    (batch,) = render_batch([plan], lambda s: torch.from_numpy(s.pixels), SIZE, torch.device("cpu"))
    assert np.abs(batch.permute(1, 2, 0).numpy() - image).mean() < 0.6
    y, x = np.indices((SIZE, SIZE)) + 0.5
    for polygon, label in zip(
        shapely.polygons(plan.objects.boxes.corners), plan.objects.labels, strict=True
    ):
        is_painted = image[..., label] - image[..., label - 1] > 127
        assert is_painted[shapely.contains_xy(polygon.buffer(-1), x, y)].all()
