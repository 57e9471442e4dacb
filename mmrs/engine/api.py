"""`mmrs train` and `mmrs test` as functions."""

import copy
from pathlib import Path
from typing import Any

import numpy as np
from mmengine import Config
from mmengine.dist import is_main_process

from mmrs.engine.plan.data import read_data
from mmrs.engine.records.run_files import METRICS_VERSION
from mmrs.engine.records.work_folder import METRICS, TEST, TEST_TTA, checkpoint_to_resume
from mmrs.engine.runner import Runner
from mmrs.errors import UserError
from mmrs.evaluation.matching import Matcher
from mmrs.files import write_json
from mmrs.inference.outputs.mistakes import check_folder, draw_mistakes
from mmrs.inference.outputs.overwrite import is_ours, replacing_ours
from mmrs.models.card import USUAL_SCORE_THR
from mmrs.models.checkpoints import read_checkpoint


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
    data = read_data(cfg, saved.trained_on).with_classes(saved.card.classes)
    _protect_inputs(out, show_dir, Path(checkpoint), folder.parent, data.roots)

    runner = Runner.from_cfg(cfg, data, saved.card)
    runner.test()
    metric = runner.test_loop.metric
    if is_main_process():
        if (thresholds := _own_thresholds(runner, metric.matcher, tta)) is not None:
            metric.scores = metric.summary(metric.matcher, thresholds)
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
        if out:
            with replacing_ours(Path(out), overwrite=False) as staged:
                metric.predictions.write(staged)
        metric.predictions.write(folder / "predictions.json")
        if show_dir:
            _draw_mistakes(runner, thresholds, Path(show_dir))
    return runner


def _protect_inputs(
    out: str | Path | None,
    show_dir: str | Path | None,
    checkpoint: Path,
    work_dir: Path,
    roots: tuple[Path, ...],
) -> None:
    if out and Path(out).suffix.lower() != ".json":
        raise UserError(f"--out takes a .json file, not {out}")
    if out and Path(out).resolve() in {
        (f / METRICS).resolve() for f in (work_dir, checkpoint.parent)
    }:
        raise UserError(f"{out} is a training run's own file: choose another --out")
    for path in filter(None, (out, show_dir)):
        if any(Path(path).resolve().is_relative_to(root.resolve()) for root in roots):
            raise UserError(f"{path} is inside the dataset, which mmrs never writes to")
    if out and Path(out).exists() and not is_ours(Path(out)):
        raise UserError(f"{out} may hold your own work: choose another --out, or delete it")
    if show_dir:
        check_folder(Path(show_dir))


def _own_thresholds(runner: Runner, matcher: Matcher, tta: bool) -> np.ndarray | None:
    if runner.card.thresholds is None:
        return None
    by_name = dict(zip(runner.card.classes, runner.card.score_thresholds(tta), strict=True))
    return np.array([by_name.get(name, USUAL_SCORE_THR) for name in matcher.labels.classes])


def _draw_mistakes(runner: Runner, thresholds: np.ndarray | None, folder: Path) -> None:
    loop = runner.test_loop
    matcher, paths = loop.metric.matcher, {r.image_id: r.path for r in runner.data.records("test")}
    if thresholds is None:
        best = loop.metric.scores["score_thr"] or USUAL_SCORE_THR
        thresholds = np.full(len(matcher.labels.classes), best)
    draw_mistakes(matcher, thresholds, lambda image: loop.open_scene(paths[image["id"]]), folder)
