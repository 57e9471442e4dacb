"""Images of unknown resolution, and objects longer than a model's reach."""

from dataclasses import replace

import cv2
import numpy as np
import pyogrio
import pytest
from PIL import Image

from mmrs import Detector, predict_files
from mmrs.geometry import Boxes
from mmrs.imagery import Imagery
from mmrs.inference import long_objects, merging
from mmrs.inference.backends.base import Backend
from mmrs.inference.job.progress import Listener
from mmrs.models.card import ModelCard

REACH = 60
TEST_CFG = {"multi_label": True, "nms_pre": 3000, "max_per_img": 3000, "score_thr": 0.001}
CARD = ModelCard(
    ("car", "boat"),
    320,
    "crop",
    {"test_cfg": TEST_CFG | {"nms": {"iou_threshold": 0.55}}},
    imagery=Imagery(gsd=0.2, coarsest_gsd=0.5),
    object_side=16,
    large_side=REACH,
    thresholds=[0.45, 0.45],
    coarsest={"car": 1, "boat": 2},
)


def patches(band):
    return cv2.connectedComponentsWithStats(np.uint8(band > 160))[2][1:, :4]


class ShortSighted(Backend):
    """Red patches are cars and green ones boats. Like a network, it knows only some sizes.

    It doubts a small patch. A patch longer than its reach gets a box on each stretch of it.
    """

    takes_any_size, piece_score, pixels_seen = True, 0.6, 0

    def decode(self, images, score_thr):
        self.pixels_seen += images[..., 0].size
        for image in images:
            rows = [
                (box, np.eye(2)[label] * score)
                for label in (0, 1)
                for patch in patches(image[..., label])
                for box, score in self.boxes_on(patch)
            ]
            boxes, scores = zip(*rows, strict=True) if rows else ((), ())
            yield Boxes.from_xywh(boxes), np.float32(scores).reshape(-1, 2)

    def boxes_on(self, patch):
        axis = int(patch[3] > patch[2])
        if (length := patch[2 + axis]) <= REACH:
            return [(patch, np.interp(length, [3, 4, 8], [0, 0.5, 0.9]))]
        starts = np.linspace(0, length - REACH, 1 + length // REACH)
        pieces = np.tile(patch.astype(float), (len(starts), 1))
        pieces[:, axis], pieces[:, 2 + axis] = patch[axis] + starts, REACH
        return [(piece, self.piece_score) for piece in pieces]


def painted(width, height, cars=(), boats=()):
    image = np.random.default_rng(0).integers(20, 70, (height, width, 3), np.uint8)
    for label, boxes in enumerate((cars, boats)):
        for x1, y1, x2, y2 in boxes:
            image[y1:y2, x1:x2, label] = 250
    return image


def squares(width, height, side, step):
    corners = np.mgrid[16 : width - side - 8 : step, 16 : height - side - 8 : step].reshape(2, -1).T
    return np.hstack([corners, corners + side])


def are_found(found, boxes, iou=0.7):
    overlaps = found.objects.boxes.overlap(Boxes(boxes))
    return len(found) == len(boxes) and overlaps.max(0).min() > iou


@pytest.mark.parametrize(
    ("side", "step", "zoom"),
    [(4, 48, 2), (8, 48, 1), (24, 64, 1), (40, 96, 0.5), (144, 256, 0.125)],
)
def test_the_zoom_brings_objects_to_the_cards_size_and_is_said(side, step, zoom):
    cars = squares(1536, 1024, side, step)
    detector = Detector(ShortSighted(CARD))
    found = detector(painted(1536, 1024, cars))
    assert are_found(found, cars)
    assert f"a zoom of {zoom:g};" in found.notes[0]


def test_larger_classes_are_shrunk_less():
    image = painted(1536, 1024, boats=squares(1536, 1024, 72, 160))
    assert Detector(ShortSighted(CARD)).prepare(image).zoom == (0.5, 0.5)


def test_large_objects_do_not_shrink_away_small_ones():
    large, small = squares(1536, 512, 72, 160), squares(1536, 512, 6, 32) + np.array([0, 512] * 2)
    found = Detector(ShortSighted(CARD))(painted(1536, 1024, [*large, *small]))
    assert are_found(found, [*large, *small])


@pytest.mark.parametrize(
    ("size", "card", "options"),
    [
        ((512, 512), CARD, {}),
        ((1536, 1024), CARD, {"mode": "crop"}),
        ((1536, 1024), CARD, {"image_gsd": 0.3}),
        ((1536, 1024), replace(CARD, imagery=Imagery(gsd=0.2)), {}),
    ],
)
def test_a_chip_a_stated_scale_and_a_model_of_one_scale_get_no_look(size, card, options):
    backend = ShortSighted(card)
    prepared = Detector(backend, **options).prepare(painted(*size, squares(*size, 72, 160)))
    assert (prepared.zoom, backend.pixels_seen) == ((1, 1), 0)


def test_an_image_of_one_tile_costs_a_glance_unless_its_cars_are_large():
    card = replace(CARD, img_scale=1024)
    for cars, boats in [(squares(768, 768, 40, 96), ()), ((), squares(768, 768, 144, 256))]:
        backend = ShortSighted(card)
        assert Detector(backend).prepare(painted(768, 768, cars, boats)).zoom == (1, 1)
        assert 0 < backend.pixels_seen < 768**2 / 10
    image = painted(768, 768, squares(768, 768, 72, 160))
    assert Detector(ShortSighted(card)).prepare(image).zoom == (0.25, 0.25)


@pytest.mark.parametrize("options", [{"classes": ["boat"]}, {"score_thr": 0.95}, {"tta": True}])
def test_no_option_moves_the_zoom(options):
    image = painted(1536, 1024, squares(1536, 1024, 72, 160))
    assert Detector(ShortSighted(CARD), **options).prepare(image).zoom == (0.25, 0.25)


@pytest.fixture
def photos(tmp_path):
    """The same number of small cars and of large ones."""
    (tmp_path / "photos").mkdir()
    for side in (16, 40):
        image = painted(1536, 1024, squares(1536, 1024, side, 256))
        Image.fromarray(image).save(tmp_path / f"photos/{side}.png", compress_level=1)
    return sorted((tmp_path / "photos").iterdir())


def rows_of(layer):
    *_, columns = pyogrio.raw.read(layer, 0, columns=["source", "x1", "y1", "x2", "y2"])
    return sorted(zip(*(column.tolist() for column in columns), strict=True))


def test_each_image_of_a_job_has_its_own_zoom_which_sizes_its_plots(photos, tmp_path):
    from mmrs.review.plots import Plots

    detector, layer = Detector(ShortSighted(CARD)), tmp_path / "found.gpkg"
    summary = predict_files(detector, photos, layer)
    alone = [(str(path), *box) for path in photos for box in detector(path).boxes.tolist()]
    assert rows_of(layer) == sorted(alone) and len(alone) == 48
    assert "a zoom of 0.5" in summary.notes[str(photos[1])][0]
    assert [scene.info.object for scene in Plots(layer).layer.scenes] == [[16, 16], [32, 32]]


def test_a_stopped_job_keeps_the_zoom_that_it_began_with(photos, tmp_path):
    class Stopping(Listener):
        def advance(self, share):
            if 0 < share < 1:
                raise KeyboardInterrupt

    detector = Detector(ShortSighted(CARD), batch_size=1)
    predict_files(detector, photos[1], tmp_path / "whole.gpkg")
    with pytest.raises(KeyboardInterrupt):
        predict_files(detector, photos[1], tmp_path / "stopped.gpkg", listener=Stopping())
    detector._find_zoom = lambda scene: 1.0  # as another machine's rounding might have it
    predict_files(detector, photos[1], tmp_path / "stopped.gpkg")
    assert rows_of(tmp_path / "stopped.gpkg") == rows_of(tmp_path / "whole.gpkg")


@pytest.mark.parametrize("piece_score", [0.6, 0.2])
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_a_long_object_has_one_box_wherever_it_lies(write_scene, tmp_path, seed, piece_score):
    rng, boats = np.random.default_rng(seed), []
    for lane, length in enumerate(rng.permutation([40, 90, 170, 280, 480])):
        x, y = rng.integers(0, 1000 - length), 180 * lane + rng.integers(0, 90)
        boats.append([x, y, x + length, y + 12 + length // 12])
    cars = [[x1 + 8, y1 + 2, x1 + 16, y1 + 10] for x1, y1, _, _ in boats]  # on their decks
    boxes = np.array([*cars, *boats])[:, [1, 0, 3, 2] if seed % 2 else slice(None)]
    scene = write_scene(values=painted(1000, 1000, boxes[:5], boxes[5:]))
    backend = ShortSighted(CARD)
    backend.piece_score = piece_score
    found = Detector(backend)(scene)
    assert are_found(found, boxes) and (np.diff(found.scores) <= 0).all()
    for suffix in (".gpkg", ".geojson"):
        predict_files(Detector(backend), scene, tmp_path / f"found{suffix}", preview=False)
        ends = np.array([row[1:] for row in rows_of(tmp_path / f"found{suffix}")])
        assert ends == pytest.approx(np.array(sorted(found.boxes.tolist())), abs=1e-3)


def test_its_neighbours_stay_apart_from_it(write_scene, monkeypatch):
    monkeypatch.setattr(merging, "BOXES_AT_ONCE", 5)
    in_line = [[100, 300, 250, 330], [262, 300, 412, 330]]
    alongside = [[100, 339, 250, 369], [270, 339, 320, 357]]
    cars = squares(1000, 280, 8, 64)
    scene = write_scene(values=painted(1000, 1000, cars, [*in_line, *alongside]))
    assert are_found(Detector(ShortSighted(CARD))(scene), [*cars, *in_line, *alongside])


def test_a_large_scenes_looks_take_the_shape_of_its_tiles(write_scene, monkeypatch):
    """For which the network has been compiled."""
    monkeypatch.setattr(long_objects, "_WINDOW", 96)
    boats = [[x, y, x + 100, y + 20] for x, y in ((0, 50), (700, 300), (330, 800), (1290, 1375))]
    backend, shapes = ShortSighted(CARD), set()
    decode = backend.decode
    backend.decode = lambda images, least: shapes.add(images.shape[1:]) or decode(images, least)
    assert are_found(Detector(backend)(write_scene(values=painted(1400, 1400, (), boats))), boats)
    assert len(shapes) == 1


def test_a_scene_of_small_objects_costs_no_more(write_scene):
    scene, seen = write_scene(values=painted(1000, 1000, squares(1000, 1000, 40, 96))), []
    for card in (CARD, replace(CARD, object_side=None)):  # which turns both searches off
        Detector(backend := ShortSighted(card))(scene)
        seen.append(backend.pixels_seen)
    assert seen[0] == seen[1]
