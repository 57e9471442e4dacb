import json

import pytest
from PIL import Image

from mmrs.cli import main
from mmrs.datasets.generated import generate_scenes


@pytest.fixture
def labels_path(tmp_path):
    """The test split of a dataset whose category ids are neither sorted nor from 1."""
    root = generate_scenes(tmp_path / "scenes", train=2, val=1, test=6)
    for path in root.glob("annotations/*.json"):
        coco = json.loads(path.read_text())
        for entries, key in ((coco["categories"], "id"), (coco["annotations"], "category_id")):
            for entry in entries:
                entry[key] = 3 - entry[key]
        path.write_text(json.dumps(coco))
    return root / "annotations" / "test.json"


def predictions(labels_path, convert=list, encoding="utf-8"):
    annotations = json.loads(labels_path.read_text())["annotations"]
    results = [{**entry, "bbox": convert(entry["bbox"]), "score": 0.9} for entry in annotations]
    path = labels_path.parents[2] / "predictions.json"
    path.write_text(json.dumps(results), encoding=encoding)
    return str(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_and_its_dataset_folder_score_alike(labels_path, capsys, encoding):
    scores = []
    for labels in (labels_path, labels_path.parents[1]):
        assert main(["eval", str(labels), predictions(labels_path, list, encoding), "--json"]) == 0
        scores.append(json.loads(capsys.readouterr().out))
    assert scores[0] == scores[1]
    assert scores[0]["AP"] == pytest.approx(1)


def test_the_protocol_is_printed_and_the_plots_are_drawn(labels_path, tmp_path, capsys):
    flags = ["--protocol", "aitod", "--plots", str(tmp_path / "plots")]
    assert main(["eval", str(labels_path), predictions(labels_path), *flags]) == 0
    assert "Protocol aitod, at most 1500 detections" in capsys.readouterr().out
    assert {path.stem for path in tmp_path.glob("plots/*.png")} == {"pr_curves", "confusion"}


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda box: [value / 128 for value in box], "fractions of the image"),
        (lambda box: [*box[:2], box[0] + box[2], box[1] + box[3]], "corners"),
    ],
)
def test_another_box_convention_is_refused(labels_path, capsys, convert, message):
    assert main(["eval", str(labels_path), predictions(labels_path, convert)]) == 1
    assert message in capsys.readouterr().err


def test_swapped_and_truncated_files_are_named(labels_path, capsys):
    results = predictions(labels_path)
    assert main(["eval", results, str(labels_path)]) == 1
    assert "labels: A file is not in COCO format" in capsys.readouterr().err
    labels_path.write_text(labels_path.read_text()[:99])
    assert main(["eval", str(labels_path), results]) == 1
    assert "test.json: line 1: A file is not valid JSON" in capsys.readouterr().err


def test_a_lone_scenes_predictions_are_scored_on_its_held_out_strip(tmp_path, capsys):
    pytest.importorskip("rasterio")
    (root := tmp_path / "set").mkdir()
    Image.new("RGB", (1600, 40)).save(root / "s.png")
    starts = range(10, 1600, 80)
    (root / "s.txt").write_text(
        "".join(f"{x} 5 {x + 20} 5 {x + 20} 25 {x} 25 car 0\n" for x in starts)
    )

    def ap(lefts):
        entry = {"file_name": "/scenes/s.png", "category_name": "car", "score": 0.9}
        found = [{**entry, "bbox": [x, 5, 20, 20]} for x in lefts]
        (tmp_path / "found.json").write_text(json.dumps(found))
        assert main(["eval", str(root), str(tmp_path / "found.json"), "--json"]) == 0
        scored = json.loads(capsys.readouterr().out)["AP"]
        table = ["benchmark", tmp_path / "suite.yaml", "--data", root, "--work-dir", tmp_path / "w"]
        assert main([*map(str, table), "--json"]) == 0
        (row,) = json.loads(capsys.readouterr().out)[0]["rows"]
        assert row["measured"]["AP"] == pytest.approx(100 * scored)
        return scored

    (tmp_path / "suite.yaml").write_text("columns: [AP]\nrows: [{name: A, results: found.json}]")
    # The first 16 are trained on, and a false alarm among them is not scored either.
    assert [ap(starts), ap([50, *starts[16:]]), ap(starts[:16])] == pytest.approx([1, 1, 0])
