"""Several datasets that label different classes, from reading to scoring."""

import json

import cv2
import numpy as np
import pytest

from mmrs.cli import main
from mmrs.datasets import coco_labels, read_dataset
from mmrs.errors import UserError
from mmrs.evaluation import score
from mmrs.loading.cache import ImageCache
from mmrs.loading.per_image import PerImageLoader
from mmrs.loading.sources import TrainingViews
from mmrs.loading.training import PlannedLoader


def write_source(root, names, images, level):
    """YOLO labels on images of one grey level, with a box of each class."""
    for split, count in (("train", images), ("val", 2)):
        (root / split).mkdir(parents=True)
        for number in range(count):
            cv2.imwrite(str(root / split / f"{split}{number}.png"), np.full((64, 64), level, "u1"))
            lines = [f"{label} {0.2 + 0.3 * label} 0.5 0.25 0.25" for label in range(len(names))]
            (root / split / f"{split}{number}.txt").write_text("\n".join(lines))
    (root / "classes.txt").write_text("\n".join(names))
    return root


@pytest.fixture
def roots(tmp_path):
    return [
        write_source(tmp_path / "streets", ["car", "bus"], 4, level=20),
        write_source(tmp_path / "ships", ["boat"], 20, level=220),
    ]


def unlabelled(data):
    return {r.name.split("/")[0]: set(r.unlabelled) for r in data.records("train")}


@pytest.mark.parametrize(
    ("options", "streets", "ships"),
    [
        ({}, {"boat"}, {"car", "bus"}),
        ({"rename": {"bus": "car"}}, {"boat"}, {"car"}),
        ({"rename": {"*": "thing"}}, set(), set()),
        ({"sources": {"ships": {"absent": "bus"}, "streets": {"absent": "*"}}}, set(), {"car"}),
        ({"sources": {"ships": {"rename": {"boat": "bus"}}}}, set(), {"car"}),
    ],
)
def test_a_class_that_a_source_lacks_is_unlabelled_in_it(roots, options, streets, ships):
    assert unlabelled(read_dataset(roots, **options)) == {"streets": streets, "ships": ships}


def test_the_check_says_so_and_an_export_keeps_it(roots, tmp_path, capsys):
    sheet = ("--sheet", str(tmp_path / "sheet.jpg"))
    assert main(["data", "check", *map(str, roots), *sheet]) == 0
    assert "streets does not label" in capsys.readouterr().out
    assert main(["data", "export", *map(str, roots), str(tmp_path / "out")]) == 0
    (tmp_path / "joined").mkdir()
    for path in (*roots, *(tmp_path / "out").iterdir()):
        path.rename(tmp_path / "joined" / path.name)
    again = read_dataset(tmp_path / "joined", "coco")
    assert unlabelled(again) == {"streets": {"boat"}, "ships": {"car", "bus"}}


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        ({"shops": {}}, "must name just one"),
        ({"ships": {"wieght": 2}}, "takes weight, scale"),
        ({"ships": {"weight": 0}}, "must be above 0"),
        ({"ships": {"weight": float("nan")}}, "must be above 0"),
        ({"ships": {"scale": 2}}, "two numbers"),
        ({"ships": {"scale": (2, 1)}}, "the smaller first"),
        ({"ships": {"absent": ["cat"]}}, "absent has 'cat'"),
    ],
)
def test_a_mistaken_setting_is_named(roots, sources, message):
    with pytest.raises(UserError, match=message):
        read_dataset(roots, sources=sources)


def test_a_detection_of_an_unlabelled_class_is_neither_right_nor_wrong(roots):
    data = read_dataset(roots)
    labels = json.loads(json.dumps(coco_labels(data.records("val"), data.classes)))
    right = [{**each, "score": 0.5} for each in labels["annotations"]]
    street = next(image["id"] for image in labels["images"] if "streets" in image["file_name"])
    stray = {"image_id": street, "bbox": [0, 0, 9, 9], "score": 0.9}
    assert score(labels, [*right, stray | {"category_id": 3}])["AP"] == pytest.approx(1)
    assert score(labels, [*right, stray | {"category_id": 1}])["AP"] < 0.9


@pytest.mark.parametrize("zooms", [None, [(1.0, 1.0)] * 24])
def test_weights_and_scales_set_what_an_epoch_holds(roots, zooms):
    sources = {"ships": {"weight": 0.25}, "streets": {"weight": 3, "scale": (0.25, 0.5)}}
    views = TrainingViews(read_dataset(roots, sources=sources), 64, zooms)
    epochs = [views.shuffled(np.random.default_rng(seed)) for seed in range(30)]
    assert {len(epoch) for epoch in epochs} == {len(views)} == {5 + 12}
    sides = sorted(view.size[0] for view in epochs[0])
    assert sides == [16] * 4 + [23] * 4 + [32] * 4 + [64] * 5
    for view in epochs[0]:
        assert view.objects.boxes.sides == pytest.approx(view.size[0] / 4)
    assert len({view.record for epoch in epochs for view in epoch}) == 24


MOSAICS = {
    PlannedLoader: {"mosaic": 1, "mosaic9": 0.5, "mixup": 0.5},
    PerImageLoader: {"pipeline": [{"type": "mmyolo.Mosaic", "img_scale": "$img_scale"}]},
}


@pytest.mark.parametrize("kind", MOSAICS)
def test_a_mosaics_mask_holds_for_all_its_pixels(roots, kind):
    views = TrainingViews(read_dataset(roots), 64)
    seen = set()
    for batch in kind(views, ImageCache(), MOSAICS[kind], 64, 4, 1):
        for image, mask in zip(batch["inputs"], batch["data_samples"]["unlabelled"], strict=True):
            seen.add((bool((image < 100).any()), bool((image > 130).any()), *mask.tolist()))
    assert seen == {(True, False, False, False, True), (False, True, True, True, False)}
