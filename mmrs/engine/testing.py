"""Testing a checkpoint, and the files that a test leaves."""

from pathlib import Path

import numpy as np
from mmengine.dist import is_main_process

from mmrs.engine.plan.run import RunPlan
from mmrs.engine.records.run_files import METRICS_VERSION
from mmrs.engine.records.work_folder import METRICS
from mmrs.engine.runner import Runner
from mmrs.errors import UserError
from mmrs.evaluation.matching import Matcher
from mmrs.files import write_json
from mmrs.inference.outputs.mistakes import check_folder, draw_mistakes
from mmrs.inference.outputs.overwrite import is_ours, replacing_ours
from mmrs.models.card import USUAL_SCORE_THR


def run_test(
    plan: RunPlan, out: str | Path | None = None, show_dir: str | Path | None = None
) -> Runner:
    """Score the plan's checkpoint on the test split, and write the results to its folder.

    With test-time augmentation that is test_tta, so that the two kinds of score stay apart.
    """
    assert plan.stored.tested
    checkpoint, saved = plan.stored.path, plan.stored.tested
    folder, tta = Path(plan.cfg.work_dir), bool(plan.cfg.test_cfg.get("tta"))
    _protect_inputs(out, show_dir, Path(checkpoint), folder.parent, plan.data.roots)

    runner = Runner.from_plan(plan)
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
