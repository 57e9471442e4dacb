"""`mmrs train` and `mmrs test` as functions."""

import copy
from pathlib import Path, PurePath
from typing import Any

from mmengine import Config
from mmengine.dist import is_main_process

from mmrs.engine.run_data import read_data
from mmrs.engine.run_files import METRICS_VERSION
from mmrs.engine.runner import Runner
from mmrs.engine.work_folder import METRICS, TEST, TEST_TTA, checkpoint_to_resume
from mmrs.errors import UserError
from mmrs.files import write_json
from mmrs.imagery import read_input
from mmrs.models.card import USUAL_SCORE_THR
from mmrs.models.checkpoints import read_checkpoint
from mmrs.plots.detections import draw_boxes, save_sheet

LARGEST_SHOWN_SIDE = 8192


def train(cfg: Config) -> Runner:
    """Train in `cfg.work_dir`, and return the finished runner."""
    # Before the slow start; the runner asks again once it holds the folder.
    checkpoint_to_resume(Path(cfg.work_dir), cfg.get("resume"))
    runner = Runner.from_cfg(cfg)
    runner.train()
    return runner


def test(cfg: Config, checkpoint: str | Path, **options: Any) -> dict[str, Any]:
    """The scores of `run_test`."""
    return run_test(cfg, checkpoint, **options).test_loop.metric.scores


def run_test(
    cfg: Config,
    checkpoint: str | Path,
    *,
    img_scale: int | None = None,
    out: str | Path | None = None,
    show_dir: str | Path | None = None,
) -> Runner:
    """Score a checkpoint on the test split, and write the results to `cfg.work_dir`/test.

    With `cfg.test_cfg.tta` the folder is test_tta, so that the two kinds of score stay apart.
    The classes, the imagery and, unless `img_scale` is given, the input size are the checkpoint's.
    """
    saved = read_checkpoint(checkpoint)
    cfg = copy.deepcopy(cfg)
    cfg.img_scale = img_scale or saved.card.img_scale
    tta = bool(cfg.test_cfg.get("tta"))
    folder = Path(cfg.work_dir, TEST_TTA if tta else TEST)
    cfg.merge_from_dict({"load_from": str(checkpoint), "work_dir": str(folder), "resume": False})
    data = read_data(cfg).with_classes(saved.card.classes)
    _protect_inputs(out, show_dir, Path(checkpoint), folder.parent, data.root)

    runner = Runner.from_cfg(cfg, data, saved.card)
    runner.test()
    metric = runner.test_loop.metric
    if is_main_process():
        tested = {
            key: runner.provenance[key] for key in ("img_scale", "data", "versions", "hardware")
        }
        record = {"run": saved.run, "test": {"checkpoint": str(checkpoint), "tta": tta, **tested}}
        write_json(
            folder / METRICS,
            {"format_version": METRICS_VERSION, **metric.scores, **record},
            indent=1,
        )
        write_json(folder / "labels.json", metric.dataset_meta["labels"])
        for path in filter(None, (folder / "predictions.json", out)):
            metric.predictions.write(path)
        if show_dir:
            _draw_detections(runner, Path(show_dir))
    return runner


def _protect_inputs(
    out: str | Path | None,
    show_dir: str | Path | None,
    checkpoint: Path,
    work_dir: Path,
    root: Path,
) -> None:
    if out and Path(out).suffix.lower() != ".json":
        raise UserError(f"--out takes a .json file, not {out}")
    if out and Path(out).resolve() in {
        (f / METRICS).resolve() for f in (work_dir, checkpoint.parent)
    }:
        raise UserError(f"{out} is a training run's own file: choose another --out")
    for path in filter(None, (out, show_dir)):
        if Path(path).resolve().is_relative_to(root.resolve()):
            raise UserError(f"{path} is inside the dataset, which mmrs never writes to")


def _draw_detections(runner: Runner, folder: Path) -> None:
    """One picture an image, with the detections above the score that gives the best F1."""
    metric, data = runner.test_loop.metric, runner.data
    for number, record in enumerate(data.records("test")):
        found = metric.predictions.unpack(record.image_id)
        found = found[found.scores >= (metric.scores["score_thr"] or USUAL_SCORE_THR)]
        window = (
            0,
            0,
            min(record.width, LARGEST_SHOWN_SIDE),
            min(record.height, LARGEST_SHOWN_SIDE),
        )
        picture = draw_boxes(
            runner.card.imagery.as_picture(read_input(record.path, window, runner.card.imagery)),
            found,
            data.classes,
        )
        save_sheet([picture], folder / f"{number:05}_{PurePath(record.name).stem}.jpg")
