"""The network is given no more pixels, and no more calls, than the images need."""

from dataclasses import replace

import numpy as np
import pytest

from mmrs import Detector, predict_files
from mmrs.errors import UserError
from mmrs.imagery import Imagery


@pytest.fixture
def spied(make_detector):
    """Makes a detector whose network takes any size, and the list of the batches' shapes."""

    def make(large_side=None, **options):
        backend, shapes = make_detector().backend, []
        backend.card = replace(backend.card, large_side=large_side)
        backend.takes_any_size, decode = True, backend.decode
        backend.decode = lambda images, least: shapes.append(images.shape) or decode(images, least)
        return Detector(backend, **options), shapes

    return make


def test_small_images_are_not_padded_and_share_batches(spied, write_scene, pixels, tmp_path):
    chips = [write_scene(f"{n}.tif", None, None, pixels[:40, n : n + 90]) for n in range(7)]
    detector, shapes = spied(batch_size=8)
    assert [found.boxes[0, 0] for found in detector(chips)] == [8 - n for n in range(7)]
    assert predict_files(detector, chips, tmp_path / "o.csv").detections == 7
    assert shapes == [(7, 64, 96, 3)] * 2


@pytest.mark.parametrize("tta", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_a_smaller_overlap_and_fitted_tiles_lose_nothing_at_seams(spied, seed, tta):
    rng = np.random.default_rng(seed)
    width, height = rng.integers(170, 300, 2)
    image, boxes = rng.integers(20, 70, (height, width, 3), dtype=np.uint8), []
    for x, y in np.mgrid[: width - 12 : 17, : height - 12 : 17].reshape(2, -1).T.tolist():
        boxes.append([x, y, *np.add([x, y], rng.integers(4, 11, 2)).tolist()])
        image[y : boxes[-1][3], x : boxes[-1][2]] = 250
    (fitted, small), (usual, large) = spied(10, tta=tta), spied(tta=tta)
    assert sorted(fitted(image).boxes.round().tolist()) == sorted(boxes)
    assert len(usual(image)) == len(boxes)
    assert sum(map(np.prod, small)) <= sum(map(np.prod, large))


@pytest.mark.parametrize(
    ("large_side", "gsd", "least"), [(None, 0.5, 26), (20, 0.5, 23), (20, 0.25, 13)]
)
def test_tiles_overlap_by_a_large_object_on_the_ground(spied, write_scene, large_side, gsd, least):
    backend, path = spied(large_side)[0].backend, write_scene(values=np.ones((9, 9000, 3), "uint8"))
    backend.card = replace(backend.card, imagery=Imagery(gsd=gsd, coarsest_gsd=1))
    tiles = Detector(backend).prepare(path).tiles
    assert least <= (tiles[:-1, 2] - tiles[1:, 0]).min() <= least + 2


@pytest.mark.parametrize(
    ("own", "zoom", "missed"),
    [
        (0.1, 0.5, []),
        (0.4, 1, []),
        (0.8, 1.6, []),
        (1.5, 2, ["vehicle"]),
        (5, 2, ["vehicle", "boat"]),
    ],
)
def test_a_starter_enlarges_coarse_scenes_twice_at_most_and_names_what_it_will_miss(
    own, zoom, missed
):
    backend = Detector("overhead", device="cpu").backend
    backend.card = replace(backend.card, coarsest={"vehicle": 1, "aircraft": 5, "boat": 3})
    image = np.zeros((64, 64, 3), np.uint8)
    job = Detector(backend, image_gsd=own).prepare(image)
    assert job.zoom == pytest.approx((zoom, zoom))
    assert [note.split()[3][:-1] for note in job.notes if "too coarse" in note] == missed
    notes = Detector(backend, image_gsd=own, classes=["aircraft"]).prepare(image).notes
    assert "too coarse" not in str(notes)
    with pytest.raises(UserError, match="too coarse for this model"):
        Detector(backend, image_gsd=11).prepare(image)
