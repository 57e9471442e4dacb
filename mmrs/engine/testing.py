"""Testing a checkpoint, and the files that a test leaves."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
from mmengine.dist import is_main_process

from mmrs.datasets.records import LabelledData, Record, content_digest
from mmrs.datasets.splits.plots import is_trained_on
from mmrs.datasets.splits.scenes import scene_names
from mmrs.engine.plan.run import RunPlan
from mmrs.engine.records.run_files import METRICS_VERSION
from mmrs.engine.records.work_folder import METRICS
from mmrs.engine.runner import Runner
from mmrs.errors import UserError
from mmrs.evaluation.counts import with_count_errors
from mmrs.files import write_json
from mmrs.inference.outputs.mistakes import check_folder, draw_mistakes
from mmrs.inference.outputs.unlabelled import with_unlabelled_layer
from mmrs.models.card import USUAL_SCORE_THR
from mmrs.models.checkpoints import Checkpoint
from mmrs.overwrite import is_ours, replacing_ours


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
        by_id = {record.image_id: record for record in plan.data.records("test")}
        records = [by_id[image["id"]] for image in metric.matcher.labels.images]
        names = [r.ground or f"{r.path.parent}/{name}" for r, name in scene_names(records).items()]
        scenes = np.unique(names, return_inverse=True)[1]
        is_new = _are_new(records, saved, plan.data)
        scores = with_count_errors(metric.scores, metric.matcher, metric.counted, scenes, is_new)
        metric.scores = with_unlabelled_layer(scores, metric.matcher, by_id.values(), folder)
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
            _draw_mistakes(runner, Path(show_dir))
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


def _are_new(records: list[Record], saved: Checkpoint, data: LabelledData) -> np.ndarray:
    """Return which images were neither trained on nor used to choose the model's thresholds."""
    trained = {entry.partition("@")[0] for entry in saved.trained_on}
    chose: Collection[str] = set(saved.validated_on or ())
    if saved.validated_on is None and saved.card.thresholds:
        # Format 2 names only the run's dataset and its validation splits.
        then = saved.run.get("data", {})
        others = (r for name in data.roles.train for r in data.splits[name])
        if then.get("name") == data.name or any(content_digest(r.path) in trained for r in others):
            names = then.get("roles", {}).get("val", data.roles.val)
            chose = {record.content_hash for name in names for record in data.splits.get(name, ())}
    return np.array(
        [
            not (saved.card.thresholds and record.content_hash in chose)
            and not is_trained_on(record, saved.trained_on)
            for record in records
        ]
    )


def _draw_mistakes(runner: Runner, folder: Path) -> None:
    loop = runner.test_loop
    matcher, least = loop.metric.counted, 0.0
    if runner.card.thresholds is None:
        matcher, least = loop.metric.matcher, loop.metric.scores["score_thr"] or USUAL_SCORE_THR
    paths = {record.image_id: record.path for record in runner.data.records("test")}
    draw_mistakes(
        matcher,
        np.full(len(matcher.labels.classes), least),
        lambda image: loop.open_scene(paths[image["id"]]),
        folder,
    )
