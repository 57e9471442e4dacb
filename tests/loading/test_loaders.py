import pickle
import sys
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mmengine import Config, DefaultScope
from torch.utils.data import DataLoader

from mmrs.datasets import read_dataset
from mmrs.geometry import Objects
from mmrs.imagery import Imagery, letterbox, read_image
from mmrs.loading import cache as cache_module
from mmrs.loading.cache import ImageCache
from mmrs.loading.per_image import PerImageLoader
from mmrs.loading.sources import TrainingViews, crop_views
from mmrs.loading.training import PlannedLoader
from mmrs.paths import CONFIG_ROOT

BATCHED = {"mosaic": 1, "mosaic9": 0.5, "mixup": 0.5, "scale": (0.5, 1.5), "hsv": (0.1, 0.5, 0.5)}
PER_IMAGE = {
    "pipeline": [
        {"type": "LoadImageFromFile"},
        {
            "type": "Mosaic",
            "img_scale": "$img_scale",
            "pre_transform": [{"type": "LoadAnnotations"}],
        },
        {"type": "YOLOv5RandomAffine", "border": "$border"},
        {"type": "mmdet.PackDetInputs"},
    ]
}


@pytest.fixture(scope="module")
def data(scenes):
    return read_dataset(scenes)


def loader(data, augmentation, mode="resize", budget=1e9, batch_size=4, **options):
    kind = PerImageLoader if "pipeline" in augmentation else PlannedLoader
    with DefaultScope.overwrite_default_scope("mmyolo"):
        views = TrainingViews(data, 64, [(1, 1)] * 10 if mode == "crop" else None)
        return kind(
            views,
            ImageCache(views.always + views.empty, budget),
            augmentation,
            64,
            batch_size,
            10,
            **options,
        )


def assert_equal(first, second):
    torch.testing.assert_close(list(first), list(second), rtol=0, atol=0)


@pytest.mark.parametrize("augmentation", [BATCHED, PER_IMAGE], ids=["batched", "per image"])
def test_a_batch_depends_only_on_seed_and_epoch(data, augmentation):
    reference = list(loader(data, augmentation, epoch=3))
    assert reference[0]["inputs"].shape == (4, 3, 64, 64)
    assert_equal(loader(data, augmentation, epoch=3, num_workers=2, budget=30_000), reference)
    for other in ({"epoch": 4}, {"epoch": 3, "seed": 1}):
        assert not torch.equal(
            next(iter(loader(data, augmentation, **other)))["inputs"], reference[0]["inputs"]
        )


@pytest.mark.slow
def test_the_recipe_gives_the_labels_and_pixels_of_mmyolos_transforms_on_average(data):
    def statistics(recipe):
        augmentation = Config.fromfile(CONFIG_ROOT / "_base_/recipes" / recipe).augmentation
        (batch,) = loader(data, augmentation, batch_size=1200)
        boxes = batch["data_samples"]["bboxes_labels"][:, 2:]
        sides, pixels = boxes[:, 2:] - boxes[:, :2], batch["inputs"].float()
        return [len(boxes), boxes.mean(), sides.mean(), sides.std(), pixels.mean(), pixels.std()]

    ours, theirs = statistics("yolov7.py"), statistics("yolov7_per_image.py")
    np.testing.assert_allclose(ours, theirs, rtol=0.08)


def test_without_transforms_both_paths_give_what_prediction_sees(data):
    batches = list(loader(data, {}))
    assert_equal(loader(data, {"pipeline": []}), batches)
    record = loader(data, {}).epoch_views()[0].record
    image, placement = letterbox(read_image(record.path), 64)
    rows = batches[0]["data_samples"]["bboxes_labels"]
    np.testing.assert_array_equal(batches[0]["inputs"][0].permute(1, 2, 0), image)
    np.testing.assert_allclose(
        rows[rows[:, 0] == 0, 2:], record.objects.mapped(placement.matrix).boxes.values, atol=1e-4
    )


@pytest.mark.parametrize("augmentation", [{}, {"pipeline": []}])
def test_an_ignored_region_is_neither_object_nor_background(data, augmentation):
    objects = Objects.of([[0, 0, 48, 96], [12, 12, 24, 24]], ignored=[True, False])
    record = replace(data.splits["train"][0], objects=objects)
    (batch,) = loader(replace(data, splits={"train": [record]}), augmentation, batch_size=1)
    assert batch["data_samples"]["bboxes_labels"].tolist() == [[0, 0, 8, 8, 16, 16]]
    image, whole = batch["inputs"][0].permute(1, 2, 0), letterbox(read_image(record.path), 64)[0]
    assert image[18:, :31].eq(114).all()
    for rows, columns in (np.s_[8:16, 8:16], np.s_[:, 33:]):
        np.testing.assert_array_equal(image[rows, columns], whole[rows, columns])


def test_an_epoch_can_hold_each_image_at_several_sizes(data):
    views = TrainingViews(data, 64, sizes=(0.5, 2)).shuffled(np.random.default_rng(0))
    assert Counter(view.size for view in views) == {(32, 32): 10, (128, 128): 10}


def test_only_colour_is_jittered(data):
    plain, jittered, grey = (loader(data, {"hsv": (gain,) * 3}) for gain in (0, 0.5, 0.5))
    grey = replace(grey, cache=ImageCache(imagery=Imagery(is_colour=False)))
    assert_equal(grey, plain)
    assert not next(iter(jittered))["inputs"].equal(next(iter(plain))["inputs"])


def test_ranks_share_out_the_batches_of_one_rank(data):
    whole = loader(data, BATCHED)
    shares = [loader(data, BATCHED, batch_size=2, rank=rank, world_size=2) for rank in (0, 1)]
    joined = [torch.cat([a["inputs"], b["inputs"]]) for a, b in zip(*shares, strict=True)]
    assert_equal(joined, [batch["inputs"] for batch in whole])
    assert {view.record.name for view in whole.epoch_views()} == {
        r.name for r in data.splits["train"]
    }


@pytest.mark.parametrize("mode", ["resize", "crop"])
def test_images_are_decoded_once_within_the_budget(data, mode, monkeypatch):
    reads = []

    def counting(path, window, imagery):
        reads.append(path)
        return read_image(path, window)

    monkeypatch.setattr(cache_module, "read_input", counting)
    roomy = loader(data, BATCHED, mode, num_workers=3)
    batches = list(roomy)
    assert_equal(roomy, batches)
    assert set(Counter(reads).values()) == {1}

    tight = loader(data, BATCHED, mode, budget=50_000)
    assert_equal(tight, batches)
    assert 0 < tight.cache.block.bytes.nbytes <= 50_000


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere each process has its own cache")
def test_a_loader_pickles_for_spawned_workers_which_then_share_its_cache(data, monkeypatch):
    original = loader(data, PER_IMAGE)
    original.cache.pixels(original.dataset.always[0])
    batches = list(pickle.loads(pickle.dumps(original)))
    monkeypatch.delattr(cache_module, "read_input")
    assert_equal(original, batches)


def test_a_copy_that_cannot_reach_the_cache_reads_from_disk(data):
    original = loader(data, PER_IMAGE)
    path, _, size = original.cache.block.address or ("", "", 0)
    original.cache.block.address = path, "a block on another machine", size
    copy = pickle.loads(pickle.dumps(original))
    assert copy.cache.block.bytes is None
    assert_equal(copy, original)


@settings(max_examples=40)
@given(st.integers(20, 400), st.integers(20, 400), st.integers(0, 2**32))
def test_some_crop_shows_each_small_object_whole(data, width, height, seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, [width - 11, height - 11], (20, 2))
    boxes = np.hstack([corners, corners + rng.uniform(1, 11, (20, 2))])
    objects = Objects.of(boxes, np.arange(20))
    record = replace(data.splits["train"][0], width=width, height=height, objects=objects)
    whole = set()
    for view in crop_views(record, 64):
        x, y, w, h = view.window
        assert x + w <= width
        assert y + h <= height
        own, labels = view.objects.boxes.values, view.objects.labels
        np.testing.assert_allclose(own + np.array([x, y, x, y]), boxes[labels])
        whole |= set(labels[((own >= 0) & (own <= [w, h, w, h])).all(1)])
    assert len(whole) == 20


def test_empty_crops_are_a_quarter_of_an_epoch_and_change(data):
    scene = replace(data.splits["train"][0], width=2000, height=2000)
    views = TrainingViews(replace(data, splits={"train": [scene]}), 32, [(1, 1)])
    first, second = (
        {v.window for v in views.shuffled(np.random.default_rng(seed)) if not len(v.objects)}
        for seed in (0, 1)
    )
    assert len(first) / len(views) == pytest.approx(0.25, abs=0.05)
    assert first != second


@pytest.mark.skipif(sys.platform != "linux", reason="forked workers inherit the patch")
def test_workers_need_no_shared_memory(data, monkeypatch):
    def full(*args):
        raise RuntimeError("no space left in /dev/shm")

    expected = list(loader(data, PER_IMAGE))
    monkeypatch.setattr("mmrs.loading.per_image.DataLoader", partial(DataLoader, timeout=60))
    monkeypatch.setattr(torch.UntypedStorage, "_share_fd_cpu_", full)
    assert_equal(loader(data, PER_IMAGE, num_workers=1), expected)


def test_room_that_is_left_keeps_shrunk_crops(data, monkeypatch):
    record = data.records("train")[0]
    views = list(crop_views(record, 16, (0.5, 0.5)))
    whole = 1 + record.width * record.height * 3
    tight, roomy = ImageCache(views, whole), ImageCache(views, 2 * whole)
    expected = [tight.pixels(view) for view in views]
    np.testing.assert_equal([roomy.pixels(view) for view in views], expected)
    monkeypatch.setattr(cache_module, "resize", None)
    np.testing.assert_equal([roomy.pixels(view) for view in views], expected)
    assert tight.size == whole < roomy.size <= 2 * whole
