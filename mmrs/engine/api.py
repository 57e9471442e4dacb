"""`mmrs.train` and `mmrs.test`, which the commands of those names call."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from mmengine.dist import is_main_process

from mmrs.datasets.options import Renaming
from mmrs.datasets.reading import Paths
from mmrs.datasets.scale import share_of_budget
from mmrs.engine.plan.run import plan_run
from mmrs.engine.records.work_folder import BEST, EXPORTED, LAST
from mmrs.engine.runner import Runner
from mmrs.engine.testing import run_test
from mmrs.errors import UserError
from mmrs.inference.outputs.unlabelled import with_unlabelled_layer
from mmrs.models.card import ModelCard
from mmrs.settings import run_options

if TYPE_CHECKING:
    from mmrs.engine.exporting import Exported


class Trained(NamedTuple):
    """A finished run. `scores` and `card` are those of `last`."""

    best: Path
    last: Path
    scores: dict[str, Any]  # empty if nothing was validated
    scored_on: str  # the split and the dataset, in words
    card: ModelCard
    exported: "Exported | None" = None  # `best` in its fastest checked form


def train(
    config: str | Path | None = None,
    *,
    epochs: int | None = None,
    batch: int | None = None,
    seed: int | None = None,
    boxes: str | None = None,
    weights: str | Path | None = None,
    resume: bool | str | Path = False,
    amp: bool | None = None,
    export: bool | None = None,
    data: Paths | None = None,
    format: str | None = None,
    class_field: str | None = None,
    rename: Renaming | None = None,
    skip_missing: bool = False,
    lists: str | None = None,
    layers: Sequence[str] | None = None,
    all_dates: bool = False,
    reviewed: str | None = None,
    point_size: float | None = None,
    imgsz: int | None = None,
    mode: str | None = None,
    gsd: float | None = None,
    image_gsd: float | None = None,
    bands: Sequence[int | str] | None = None,
    range: Sequence[float] | None = None,
    work_dir: str | Path | None = None,
    device: str | None = None,
    launcher: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
) -> Trained:
    """Train a config or, with none, fine-tune the starter by a plan that follows from the data.

    The keywords are the flags of `mmrs train`.
    """
    flags = dict(locals())
    del flags["export"]
    runner = Runner.from_plan(plan_run(flags.pop("config"), run_options(**flags)))
    runner.train()
    folder, labelled = Path(runner.work_dir), runner.data
    scored_on = f"the {' and '.join(labelled.roles.val)} split of {labelled.name}"
    scores = runner.scored.get("last", {})
    if scores.get("unlabelled") and runner.val_loop and (matcher := runner.val_loop.metric.matcher):
        scores = with_unlabelled_layer(scores, matcher, labelled.records("val"), folder)
    is_wanted = config is None if export is None else export
    exported = _exported(runner, config) if is_wanted and is_main_process() else None
    return Trained(folder / BEST, folder / LAST, scores, scored_on, runner.card, exported)


def _exported(runner: Runner, config: str | Path | None) -> "Exported | None":
    """Export the best weights. The run is done, and a failure here must not hide that."""
    from mmrs.engine.exporting import write_export  # OpenVINO, which a named config never needs
    from mmrs.inference.backends.onnx_file import INT8
    from mmrs.inference.backends.openvino_runtime import runs_well

    folder, cfg = Path(runner.work_dir), runner.cfg
    image_gsd = cfg.data.get("image_gsd") if runner.card.imagery.gsd else None
    # A small job trains in less time than INT8 takes to make, and has too few labels to check it.
    # Nor is the time spent where INT8 could only be emulated.
    int8 = (config is not None or share_of_budget(runner.data) == 1) and runs_well(INT8)
    runner.logger.info(f"Writing {EXPORTED}, and checking it in {'INT8' if int8 else 'bfloat16'}")
    try:
        return write_export(
            folder / BEST,
            folder / EXPORTED,
            config,
            data=runner.data,
            int8=int8,
            image_gsd=image_gsd,
        )
    except UserError as error:
        runner.logger.warning(f"{EXPORTED} was not written, so predict with {BEST}: {error}")
        return None


def test(
    checkpoint: str | Path,
    *,
    config: str | Path | None = None,
    out: str | Path | None = None,
    show_dir: str | Path | None = None,
    batch: int | None = None,
    classes: Sequence[str] | None = None,
    tta: bool = False,
    protocol: str | None = None,
    data: Paths | None = None,
    format: str | None = None,
    class_field: str | None = None,
    rename: Renaming | None = None,
    skip_missing: bool = False,
    lists: str | None = None,
    layers: Sequence[str] | None = None,
    all_dates: bool = False,
    reviewed: str | None = None,
    point_size: float | None = None,
    imgsz: int | None = None,
    mode: str | None = None,
    gsd: float | None = None,
    image_gsd: float | None = None,
    bands: Sequence[int | str] | None = None,
    range: Sequence[float] | None = None,
    work_dir: str | Path | None = None,
    device: str | None = None,
    launcher: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Score a checkpoint or an exported model on the test split, as `mmrs test --json` does.

    The keywords are the flags of `mmrs test`.
    """
    flags = dict(locals())
    for own in ("checkpoint", "config", "out", "show_dir", "batch"):
        del flags[own]
    plan = plan_run(config, run_options(**flags, test_batch=batch), tested=checkpoint)
    scores = run_test(plan, out, show_dir).test_loop.metric.scores
    return scores | {"tta": bool(plan.cfg.test_cfg.get("tta"))}
