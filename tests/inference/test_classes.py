"""Each object is reported once, under the classes that were asked for, with how it was found."""

import csv
import json

import numpy as np
import pyogrio
import pytest
from PIL import Image

from mmrs.errors import UserError
from mmrs.geometry import Boxes
from mmrs.inference import Detector, predict_files
from mmrs.inference.backends.base import Backend
from mmrs.models.card import ModelCard

CLASSES = ("car", "van", "boat")
# A sure car that may be a van, a van under the car's threshold, a boat, and a doubtful car.
SCORES = np.float32([[0.9, 0.6, 0], [0, 0.4, 0], [0, 0, 0.8], [0.4, 0, 0]])


class Fixed(Backend):
    def decode(self, images, score_thr):
        corners = np.array([[10, 10], [40, 10], [70, 10], [10, 60]])
        return [(Boxes(np.hstack([corners, corners + 20])), SCORES)] * len(images)


def detector(**options):
    test_cfg = {"multi_label": True, "nms_pre": 100, "max_per_img": 100, "score_thr": 0.001}
    model = {"test_cfg": test_cfg | {"nms": {"iou_threshold": 0.65}}}
    card = ModelCard(CLASSES, 128, "resize", model, thresholds=[0.5, 0.3, 0.5], terms="Ours.")
    return Detector(Fixed(card), **options)


@pytest.fixture
def scene(write_scene, pixels):
    return write_scene(values=pixels[:128, :128])


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ({}, {"car": 1, "van": 1, "boat": 1}),
        ({"score_thr": 0.5}, {"car": 1, "boat": 1}),
        ({"classes": ["van"]}, {"van": 1}),
        ({"rename": {"car": "vehicle", "van": "vehicle"}}, {"vehicle": 2, "boat": 1}),
        ({"rename": {"boat": "ship", "*": None}}, {"ship": 1}),
        ({"rename": {"van": "car"}, "classes": ["car"]}, {"car": 2}),
        ({"rename": {"van": "car"}, "score_thr": 0.01, "for_scoring": True}, {"car": 3, "boat": 1}),
    ],
)
def test_an_object_has_one_class(scene, options, counts):
    assert detector(**options)(scene).counts == counts


@pytest.mark.parametrize("options", [{"classes": ["bus"]}, {"rename": {"bus": "car"}}])
def test_a_class_that_the_model_lacks_is_refused(options):
    with pytest.raises(UserError, match="no class 'bus', only 'car', 'van', 'boat'"):
        detector(**options)


@pytest.mark.parametrize(("suffix", "rows"), [(".csv", 2), (".json", 3)])
def test_only_a_file_for_scoring_repeats_an_object(scene, tmp_path, suffix, rows):
    report = predict_files(detector(score_thr=0.5), scene, tmp_path / f"o{suffix}")
    assert (report.detections, report.counts) == (rows, {"car": 1, "van": 0, "boat": 1})


def test_outputs_record_how_they_were_made(scene, tmp_path):
    merged = detector(rename={"van": "car"})
    for suffix in (".gpkg", ".geojson", ".json", ".csv"):
        predict_files(merged, scene, tmp_path / f"o{suffix}", counts=tmp_path / "n.csv")
    for record in (
        json.loads(pyogrio.read_info(tmp_path / "o.gpkg", 0)["dataset_metadata"]["mmrs_origin"]),
        json.loads((tmp_path / "o.geojson").read_text())["mmrs_origin"],
        json.loads((tmp_path / "o.json").read_text())["info"]["mmrs_origin"],
    ):
        assert record["thresholds"] == {"car": {"car": 0.5, "van": 0.3}, "boat": {"boat": 0.5}}
        assert (record["terms"], record["gsd_m"]) == ("Ours.", [0.5002])
    for name in ("o.csv", "n.csv"):
        first = next(csv.DictReader((tmp_path / name).read_text().splitlines()))
        assert [first[key] for key in ("threshold", "gsd_m", "terms")] == [
            "0.5; 0.3",
            "0.5002",
            "Ours.",
        ]


def test_the_preview_has_the_scenes_own_detail_and_a_legend(make_detector, write_scene, tmp_path):
    stripes = np.zeros((1024, 1024, 3), np.uint8) + np.uint8([20, 140] * 512)[:, None]
    report = predict_files(
        make_detector("resize", 1024), write_scene(values=stripes), tmp_path / "o.csv"
    )
    preview = np.asarray(Image.open(report.preview), float)
    assert np.abs(preview[:1016] - stripes[:1016]).mean() < 5
    assert preview[1030:, :100].max() > 150
