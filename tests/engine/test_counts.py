"""What `test` says of counts, and how `--classes` and `--rename` reach the model."""

import json
import shutil

import pyogrio
import pytest
import shapely

import mmrs
from mmrs.datasets.generated import generate_scenes
from mmrs.evaluation import format_scores

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("brief_ending")]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return generate_scenes(tmp_path_factory.mktemp("counts") / "data", 8, 24, 12, size=96)


@pytest.fixture(scope="module")
def train(fixtures, tmp_path_factory):
    def run(data, epochs=1):
        config, start = fixtures / "tiny_plus.py", fixtures / "format1/plus/last.pth"
        folder = tmp_path_factory.mktemp("run")
        return mmrs.train(
            config, data=data, weights=start, epochs=epochs, work_dir=folder, amp=False
        )

    return run


@pytest.fixture(scope="module")
def model(train, data):
    return train(data).last


def changed(data, folder, split, change):
    shutil.copytree(data, folder, dirs_exist_ok=True)
    content = json.loads((path := data / "annotations" / f"{split}.json").read_text())
    content["annotations"] = change(content["annotations"])
    (folder / "annotations" / path.name).write_text(json.dumps(content))
    return folder


@pytest.mark.parametrize(
    "naming",
    [{}, {"classes": ["car"]}, {"rename": {"car": "craft", "aircraft": "craft"}}],
)
def test_its_counts_are_those_of_predict(model, data, tmp_path, naming):
    scores = mmrs.test(model, data=data, work_dir=tmp_path, **naming)
    records = mmrs.read_dataset(data).records("test")
    report = mmrs.predict_files(
        mmrs.Detector(model, **naming), [r.path for r in records], tmp_path / "o.csv"
    )
    assert {name: row["counted"] for name, row in scores["per_class"].items()} == report.counts
    assert (scores["counted_at"], scores["counted_scenes"]) == ("model", 12)
    assert scores["AP50"] > 0.5 and not scores["unlabelled"]
    assert (scores["labels"] == sum(len(r.boxes) for r in records)) == ("classes" not in naming)


def test_a_name_that_only_the_model_has_can_be_renamed(model, data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "data")
    for path in copy.glob("annotations/*.json"):
        path.write_text(path.read_text().replace('"car"', '"auto"'))
    renamed = mmrs.test(model, data=copy, rename={"car": "auto"}, work_dir=tmp_path)
    usual = mmrs.test(model, data=data, work_dir=tmp_path)
    assert renamed["per_class"]["auto"] == usual["per_class"]["car"]


def test_images_that_set_the_threshold_are_known_under_any_name(model, data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "other")
    (copy / "annotations/val.json").replace(copy / "annotations/test.json")
    shutil.rmtree(copy / "images/test")
    (copy / "images/val").rename(copy / "images/test")
    scores = mmrs.test(model, data=copy, work_dir=tmp_path)
    assert scores["counted_at"] == "other_scenes"
    assert all(row["count_error"] is None for row in scores["per_class"].values())


def test_a_test_split_with_no_boxes_is_noted_and_refused(model, data, tmp_path):
    bare = shutil.copytree(data / "images", tmp_path / "data/images").parent
    (bare / "classes.txt").write_text("car")
    for image in bare.glob("images/*/*.png"):
        image.with_suffix(".txt").write_text("" if "test" in image.name else "0 .5 .5 .2 .2")
    assert any("test split has no boxes" in note for note in mmrs.read_dataset(bare).notes)
    with pytest.raises(mmrs.UserError, match="has no boxes"):
        mmrs.test(model, data=bare, work_dir=tmp_path)


def test_missing_labels_are_said_shown_and_remembered(train, data, tmp_path):
    trained = train(changed(data, tmp_path / "data", "val", lambda own: own[::3]))
    assert format_scores(trained.scores).startswith("The labels may be incomplete")
    meta, _, shapes, columns = pyogrio.raw.read(trained.scores["unlabelled_layer"], layer=0)
    truth = {r.name: r.boxes * [1, -1, 1, -1] for r in mmrs.read_dataset(data).records("val")}
    sources = columns[list(meta["fields"]).index("source")]
    for source, shape in zip(sources, shapely.from_wkb(shapes), strict=True):
        assert shape.centroid.within(shapely.box(*truth[source].T)).any()
    assert len(sources) == sum(own["detections"] for own in trained.scores["unlabelled"].values())
    image = mmrs.read_dataset(data).records("test")[0].path
    report = mmrs.predict_files(mmrs.Detector(trained.last), image, tmp_path / "o.csv")
    assert "may be low" in report.remarks[0]
