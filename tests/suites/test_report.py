from pathlib import Path
from types import SimpleNamespace

import pytest
from scipy.stats import ttest_ind

from mmrs.suites.plan import Request, Run, make_plan
from mmrs.suites.report import build_report
from mmrs.suites.suite import load_suites

NO_COSTS = SimpleNamespace(device=None, cells=lambda *_: {}, trained_cells=lambda *_: {})


def scored(seed, ap50, fingerprint):
    scores = {"AP50": ap50, "AP": ap50 / 2, "per_class": {}, "protocol": "coco"}
    result = {
        "run": {"seed": seed, "data": {"fingerprint": fingerprint}, "hardware": {"device": "CPU"}},
        "test": {},
        "scores": {**scores, "max_dets": 100, "images_over_cap": 0},
        "resampled": {key: [scores[key] - 0.1, scores[key] + 0.1] for key in ("AP50", "AP")},
    }
    return Run("", seed, Path(), {}, result=result)


def table3(train, test, fingerprint="same"):
    (suite,) = load_suites(["mhldet-table3"])
    entries = make_plan([suite], Request(Path(), train=False))
    records = {"train": range(train), "test": range(test)}.get
    data = SimpleNamespace(name="Data", format="simd", classes=range(15), records=records)
    data.trains_on_scored = lambda role: False
    before, after = entries.values()
    before.data, before.runs = data, [scored(0, 0.1, "same"), scored(1, 0.3, "same")]
    after.data, after.runs = data, [scored(0, 0.4, fingerprint), scored(1, 0.5, fingerprint)]
    return build_report(suite, {r.name: entries[r.config] for r in suite.rows}, NO_COSTS)["rows"]


def test_seeds_give_mean_deviation_and_gain():
    before, after = table3(4000, 1000)
    assert before["measured"] == pytest.approx({"AP50": 20, "AP": 10})
    assert before["deviation"]["AP50"] == pytest.approx(200**0.5)
    low, high = ttest_ind([40, 50], [10, 30]).confidence_interval()
    assert after["gain"]["AP50"] == pytest.approx({"mean": 25, "low": low, "high": high})
    assert after["run"] == "Data, 4000/1000 images; 1024 px; 300 epochs; seeds 0, 1"


def test_runs_on_different_images_are_not_paired():
    assert table3(4000, 1000, fingerprint="other")[1]["gain"] == {}


@pytest.mark.parametrize(
    ("train", "test", "label"), [(449, 103, "(subset)"), (2500, 2500, "(not the paper's split)")]
)
def test_other_images_than_the_papers_are_labelled(train, test, label):
    assert label in table3(train, test)[0]["run"]


@pytest.mark.parametrize(
    ("options", "start"), [({}, "ImageNet"), ({"model.backbone.weights": None}, "scratch")]
)
def test_rows_say_how_they_start_and_survive_missing_data(tmp_path, options, start):
    (tmp_path / "s.yaml").write_text("rows: [fcos_r50_simd, yolov5_n_simd]")
    (suite,) = load_suites([str(tmp_path / "s.yaml")])
    request = Request(tmp_path, data={"": str(tmp_path / "absent")}, options=options)
    entries = make_plan([suite], request)
    fcos, yolo = build_report(suite, {r.name: entries[r.config] for r in suite.rows}, NO_COSTS)[
        "rows"
    ]
    assert (fcos["start"], yolo["start"], yolo["run"]) == (start, "scratch", "not measured")
    assert "absent" in yolo["problems"][0]
