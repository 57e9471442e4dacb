"""Runs that are killed, collide, diverge or run out of room."""

import errno
import json
import shutil
import signal
from pathlib import Path

import pytest
import torch

from mmrs.cli import main
from mmrs.engine.records.work_folder import locked
from mmrs.models import OneStageDetector
from mmrs.models.checkpoints import read_checkpoint

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("brief_ending")]
AT_STEP = """
    from mmrs.engine.loops.training import DetectionTrainLoop as Loop
    step = Loop.run_iter
    def run_iter(self, *args):
        if self.iter == {step}:
            os.kill(os.getpid(), signal.{signal})
        step(self, *args)
    Loop.run_iter = run_iter
"""
HALFWAY_THROUGH_A_WRITE = """
    from pathlib import Path
    write, names = Path.write_bytes, []
    def write_bytes(self, content):
        names.append(self.name)
        if names.count("last.pth") == {count}:
            write(self, content[: len(content) // 2])
            os.kill(os.getpid(), signal.SIGKILL)
        write(self, content)
    Path.write_bytes = write_bytes
"""


def assert_same_run(folder, reference):
    for name in ("last.pth", "best.pth"):
        ours, theirs = read_checkpoint(folder / name), read_checkpoint(reference / name)
        torch.testing.assert_close(ours.state_dict, theirs.state_dict, rtol=0, atol=0)
    ours, theirs = (json.loads((f / "metrics.json").read_text()) for f in (folder, reference))
    assert [row["loss"] for row in ours["history"]] == [row["loss"] for row in theirs["history"]]
    assert ours["run"]["config_fingerprint"] == theirs["run"]["config_fingerprint"]


def contents(folder):
    return {
        path.name: path.read_bytes()
        for path in folder.iterdir()
        if path.suffix in (".pth", ".json")
    }


@pytest.mark.parametrize(
    "death",
    [
        AT_STEP.format(step=1, signal="SIGKILL"),
        AT_STEP.format(step=7, signal="SIGKILL"),
        HALFWAY_THROUGH_A_WRITE.format(count=1),
        HALFWAY_THROUGH_A_WRITE.format(count=2),
    ],
    ids=["in the first epoch", "in the last epoch", "in the first write", "in a later write"],
)
def test_a_killed_run_resumes_to_the_same_weights(death, spawn, train_words, finished, tmp_path):
    assert spawn(train_words(tmp_path), first=death)[0] == [-signal.SIGKILL]
    assert main(train_words(tmp_path, "--resume")) == 0
    assert_same_run(tmp_path, finished)
    assert not list(tmp_path.glob(".mmrs-partial-*"))


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_a_signal_stops_the_run_and_says_how_to_resume(
    name, spawn, train_words, finished, tmp_path
):
    first = "    signal.signal(signal.SIGINT, signal.default_int_handler)" + AT_STEP.format(
        step=4, signal=name
    )
    codes, printed = spawn(train_words(tmp_path / "first"), first=first)
    assert codes == [130]
    assert "--resume" in printed
    assert "Traceback" not in printed
    assert main(train_words(tmp_path / "second", "--resume", tmp_path / "first" / "last.pth")) == 0
    ours, theirs = (
        read_checkpoint(f / "last.pth").state_dict for f in (tmp_path / "second", finished)
    )
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_resuming_is_exact_on_three_ranks_with_accumulation_and_a_late_switch(
    spawn, train_words, tmp_path
):
    options = [
        "--batch",
        1,
        "--cfg-options",
        "optim_wrapper.nominal_batch=9",
        "optim_wrapper.least_steps=0",
        "augmentation.mosaic_until=0.3",
    ]
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert spawn(train_words(whole, *options), ranks=3)[0] == [0, 0, 0]
    death = AT_STEP.format(step=9, signal="SIGKILL")
    assert 0 not in spawn(train_words(broken, *options), ranks=3, first=death)[0]
    codes, printed = spawn(train_words(broken, "--resume", *options), ranks=3, launcher="slurm")
    assert codes == [0, 0, 0]
    assert "Resuming after epoch 2" in printed
    assert_same_run(broken, whole)


def test_a_folder_with_results_is_refused(train_words, finished, tmp_path, capsys):
    folder = shutil.copytree(finished, tmp_path / "run")
    for extra in ([], ["--resume", finished / "last.pth"]):
        assert main(train_words(folder, *extra)) == 1
        message = capsys.readouterr().err
        assert "--resume" in message
        assert "--work-dir" in message
    assert main(train_words(folder, "--resume", "--imgsz", 64)) == 1
    assert "img_scale was 96 and is now 64" in capsys.readouterr().err
    assert main(train_words(folder, "--resume", folder / "best.pth")) == 1
    assert contents(folder) == contents(finished)


def test_a_run_that_is_lengthened_says_so(train_words, finished, tmp_path):
    folder = shutil.copytree(finished, tmp_path / "run")
    assert main(train_words(folder, "--resume", "--epochs", 4)) == 0
    metrics = json.loads((folder / "metrics.json").read_text())
    assert len(metrics["history"]) == 4
    assert metrics["run"]["changes"] == ["after epoch 3, train_cfg.max_epochs was 3 and is now 4"]
    assert metrics["run"]["config_fingerprint"] is None


def test_a_config_in_the_work_folder_that_sets_load_from_is_kept_and_resumes(
    train_words, fixtures, finished, tmp_path
):
    config = tmp_path / "config.py"
    text = f"_base_ = {str(fixtures / 'tiny.py')!r}\nload_from = {str(finished / 'best.pth')!r}\n"
    config.write_text(text)
    for epochs in (1, 2):
        assert (
            main(["train", str(config), *train_words(tmp_path, "--resume", "--epochs", epochs)[2:]])
            == 0
        )
    assert len(json.loads((tmp_path / "metrics.json").read_text())["run"]["changes"]) == 1
    assert config.read_text() == text


def test_two_runs_cannot_share_a_folder(spawn, train_words, tmp_path):
    with locked(tmp_path):
        codes, printed = spawn(train_words(tmp_path, "--resume"), ranks=2)
    assert codes == [1, 1]
    assert "another run is training" in printed
    assert not contents(tmp_path)


def test_a_full_disk_leaves_the_last_good_checkpoint(
    train_words, finished, tmp_path, monkeypatch, capsys
):
    def fill_up(self, content):
        with self.open("wb") as file:
            file.write(content[:1000])
        raise OSError(errno.ENOSPC, "No space left on device")

    folder = shutil.copytree(finished, tmp_path / "run")
    monkeypatch.setattr(Path, "write_bytes", fill_up)
    assert main(train_words(folder, "--resume", "--epochs", 4)) == 1
    assert "No space left" in capsys.readouterr().err
    assert contents(folder) == contents(finished)


def not_a_number(model, inputs, samples):
    return {"loss_bbox": sum(p.sum() for p in model.parameters()) * torch.nan}


def too_large(model, inputs, samples):
    return torch.empty(2**60, dtype=torch.uint8)


def gpu_is_full(model, inputs, samples):
    raise torch.OutOfMemoryError("CUDA out of memory")


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (not_a_number, "epoch 4: at batch 1, loss is nan, loss_bbox is nan"),
        (too_large, "out of memory. Lower --batch"),
        (gpu_is_full, "out of memory. Lower --batch"),
    ],
)
def test_a_failed_step_names_its_cause_and_leaves_the_weights(
    loss, message, train_words, finished, tmp_path, monkeypatch, capsys
):
    folder = shutil.copytree(finished, tmp_path / "run")
    monkeypatch.setattr(OneStageDetector, "loss", loss)
    assert main(train_words(folder, "--resume", "--epochs", 4)) == 1
    assert message in capsys.readouterr().err
    assert contents(folder) == contents(finished)
