import json
import subprocess
import sys

import numpy as np
import pyogrio
import pytest
import torch
from PIL import Image

import mmrs
from mmrs.cli import main
from mmrs.models import build_detector
from mmrs.models.card import ModelCard
from mmrs.models.checkpoints import Checkpoint, plain
from mmrs.settings import load_config, model_settings

pytestmark = pytest.mark.slow

CLASSES = ("[bold]car", "bus")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A YOLO dataset of three photos, and an untrained model as model.pth and model.onnx."""
    folder = tmp_path_factory.mktemp("predict")
    rng = np.random.default_rng(0)
    for split, sizes in (("train", [(90, 90)]), ("val", [(75, 101), (150, 97), (40, 33)])):
        for kind in ("images", "labels"):
            (folder / "data" / kind / split).mkdir(parents=True)
        for index, size in enumerate(sizes):
            pixels = rng.integers(0, 256, (*size, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(folder / f"data/images/{split}/{index}.png")
            (folder / f"data/labels/{split}/{index}.txt").write_text(f"{index % 2} .5 .5 .2 .2")
    (folder / "data/classes.txt").write_text("\n".join(CLASSES))
    cfg = load_config("yolov5_n_simd", {"num_classes": 2})
    torch.manual_seed(0)
    model = build_detector(model_settings(cfg))
    torch.optim.swa_utils.update_bn([torch.rand(8, 3, 64, 64)], model)
    for conv in model.bbox_head.head_module.convs_pred:
        torch.nn.init.constant_(conv.bias, -0.7)
    card = ModelCard(CLASSES, 64, "resize", plain(model_settings(cfg)), image_side=256)
    Checkpoint(card, model.state_dict(), {}).save(folder / "model.pth")
    assert main(["export", str(folder / "model.pth"), str(folder / "model.onnx")]) == 0
    return folder


def predict(*arguments):
    return main(["predict", *map(str, arguments)])


@pytest.mark.parametrize("model", ["model.pth", "model.onnx"])
def test_photos_get_the_boxes_that_testing_scores(folder, tmp_path, model):
    tested = folder / "test/predictions.json"
    if not tested.exists():
        places = ["--data", str(folder / "data"), "--work-dir", str(folder)]
        assert main(["test", "yolov5_n_simd", str(folder / "model.pth"), *places]) == 0
    out = tmp_path / "found.json"
    assert (
        predict(folder / model, folder / "data/images/val", "--out", out, "--score-thr", 0.001) == 0
    )
    expected, found = (
        np.array([[*each["bbox"], each["score"] * 100] for each in results])
        for results in (json.loads(tested.read_text()), json.loads(out.read_text())["annotations"])
    )
    expected = expected[(expected[:, 2:4] > 0).all(axis=1)]  # boxes wholly in the padding
    assert len(found) == len(expected) > 100
    assert np.abs(found[:, None] - expected).max(axis=2).min(axis=1).max() < 0.02


def test_summary_and_exit_status_with_an_unreadable_file(folder, tmp_path, capsys):
    (bad := tmp_path / "[red]bad.jpg").write_bytes(b"")
    photo = folder / "data/images/val/0.png"
    arguments = [folder / "model.onnx", bad, photo, "--out", tmp_path / "o.csv", "--score-thr", 0.1]
    assert predict(*arguments, "--json") == 1
    printed = capsys.readouterr()
    summary = json.loads(printed.out)
    assert list(summary["failed"]) == [str(bad)] and str(bad) in printed.err
    expected = mmrs.Detector(folder / "model.pth", score_thr=0.1)(photo).names.tolist()
    assert summary["counts"] == {name: expected.count(name) for name in CLASSES}
    assert len((tmp_path / "o.csv").read_text().splitlines()) == 1 + len(expected) > 1
    assert predict(*arguments) == 1
    assert f"{expected.count(CLASSES[0])}  {CLASSES[0]}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("absent.onnx", [], "absent.onnx"),
        ("model.onnx", ["--bands", "4,3,2"], "from 1 to 3"),
        ("model.onnx", ["--half"], "for .pth checkpoints"),
        ("model.pth", ["--device", "cuda:99"], "no GPU 99"),
    ],
)
def test_mistakes_get_one_message(folder, tmp_path, capsys, model, options, message):
    photo = folder / "data/images/val/0.png"
    assert predict(folder / model, photo, "--out", tmp_path / "o.csv", *options) == 1
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_export_never_replaces_its_checkpoint(folder, tmp_path, capsys):
    (tmp_path / "link.onnx").symlink_to(folder / "model.pth")
    for out in (folder / "model.pth", tmp_path / "link.onnx"):
        assert main(["export", str(folder / "model.pth"), str(out)]) == 1
    assert "is an input" in capsys.readouterr().err


def test_an_onnx_model_needs_no_torch(folder):
    code = (
        "import mmrs, sys; mmrs.Detector(sys.argv[1])(sys.argv[2]); print('torch' in sys.modules)"
    )
    files = [folder / "model.onnx", folder / "data/images/val/0.png"]
    assert subprocess.check_output([sys.executable, "-c", code, *files]).strip() == b"False"


def test_two_ranks_write_what_one_does(folder, tmp_path):
    arguments = [folder / "model.onnx", folder / "data/images", "--score-thr", "0.1", "--out"]
    assert predict(*arguments, tmp_path / "one.csv") == 0
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--nnodes=1"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [*torchrun, *loopback, "-m", "mmrs", "predict", *arguments, tmp_path / "two.csv"]
    summary = json.loads(subprocess.check_output([*command, "--json"], timeout=300))
    assert summary["images"] == 4 and summary["detections"] > 0
    for suffix in (".csv", ".preview.jpg"):
        assert (tmp_path / f"two{suffix}").read_bytes() == (tmp_path / f"one{suffix}").read_bytes()


def test_every_real_geotiff_runs(folder, shared_data, tmp_path, capsys):
    out = tmp_path / "o.gpkg"
    assert (
        predict(folder / "model.onnx", shared_data / "scenes/geotiff", "--out", out, "--json") == 0
    )
    assert json.loads(capsys.readouterr().out)["images"] == 5
    assert sum(bool(kind) for _, kind in pyogrio.list_layers(out)) == 4
