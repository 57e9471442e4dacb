"""Training and scoring one run, and the result file that says what was scored."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from mmengine import Config

from mmrs.cores import usable_cores
from mmrs.datasets.manifest import are_same_data
from mmrs.datasets.parsing.text import load_json
from mmrs.devices import named_devices
from mmrs.engine import Runner
from mmrs.engine.distributed import usable_workers
from mmrs.engine.plan.run import plan_run
from mmrs.engine.records.provenance import changes_since
from mmrs.engine.records.work_folder import LAST, METRICS
from mmrs.engine.testing import run_test
from mmrs.errors import UserError
from mmrs.evaluation.bootstrap import draw_images, resampled_scores
from mmrs.evaluation.matching import Matcher
from mmrs.files import write_json
from mmrs.loading.cache import GB, ram_budget
from mmrs.models.checkpoints import read_checkpoint
from mmrs.plots.scores import class_curves, plot_scores
from mmrs.settings import load_config
from mmrs.settings.loading import start_from_load_from

FORMAT_VERSION = 4
# Apart from the run's `test` folder, which `mmrs test` may fill from any checkpoint and size.
RESULT = Path("benchmark", "result.json")
# What every run imports, sooner or later.
SLOW_IMPORTS = (__name__, "torch._dynamo", "sklearn.cluster")


@dataclass(frozen=True)
class MachineShare:
    """What one of several runs at a time may take. It is fixed before any of them starts."""

    runs: int
    cache_gb: float
    cores: int

    @classmethod
    def one_of(cls, runs: int) -> "MachineShare":
        return cls(runs, ram_budget("auto") / GB / runs, max(usable_cores() // runs, 1))

    def confine(self, cfg: Config) -> None:
        """Hold this process and its config to the share."""
        wanted = cfg.speed.cache_gb
        cfg.speed.cache_gb = self.cache_gb if wanted == "auto" else wanted / self.runs
        device = named_devices(cfg.device)[0]
        for role in ("train", "val", "test"):
            loader = cfg[f"{role}_dataloader"]
            loader.num_workers = usable_workers(loader.num_workers, device, self.cores)
        torch.set_num_threads(min(torch.get_num_threads(), self.cores))
        cv2.setNumThreads(min(cv2.getNumThreads(), self.cores))


def train_and_score(
    config: Path, options: Mapping[str, Any], train: bool, share: MachineShare, device: str
) -> None:
    """Finish the run in the options' work folder, and score its last epoch on the test split."""
    cfg = load_config(config, {**options, "device": device})
    cfg.resume = True
    start_from_load_from(cfg)
    share.confine(cfg)
    if train:
        Runner.from_cfg(cfg).train()
    checkpoint = Path(cfg.work_dir, LAST)
    path = Path(cfg.work_dir, RESULT)
    run = read_checkpoint(checkpoint).run
    if changes_since(run, cfg) or not is_finished(run, run["epoch"]):
        raise UserError(f"{checkpoint} is not the end of a run of this config")
    cfg.work_dir = str(path.parent)
    runner = run_test(plan_run(cfg, tested=checkpoint))
    metric = runner.test_loop.metric
    scores, matcher = metric.scores, metric.matcher
    tested = load_json(Path(runner.work_dir, METRICS))
    if not are_same_data(tested["test"]["data"], run["data"]):
        raise UserError(f"the data has changed since {checkpoint} was trained")

    title = "{config} on {data[name]} at {img_scale} px, epoch {epoch}, seed {seed}".format(**run)
    plot_scores(matcher, scores, path.parent, ", ".join(filter(None, [title, starter_mark(run)])))
    plot_scores(matcher, scores, path.parent, starter_mark(run), suffix=".pdf")
    result = {
        "format_version": FORMAT_VERSION,
        "checkpoint_sha256": _digest(checkpoint),
        "run": run,
        "test": tested["test"],
        **figures_of(matcher, scores),
    }
    write_json(path, result)


def figures_of(matcher: Matcher, scores: Mapping[str, Any]) -> dict[str, Any]:
    """What a table and its plots need of one scoring."""
    curves = list(class_curves(matcher).values())
    resampled = resampled_scores(matcher, draw_images(scores["images"]))
    return {
        "scores": scores,
        "pr_curve": np.mean(curves, axis=0).tolist() if curves else None,
        "resampled": {key: values.tolist() for key, values in resampled.items()},
    }


def is_finished(run: Mapping[str, Any], epochs_done: int) -> bool:
    return epochs_done >= run["epochs"] or bool(run.get("stopped_early"))


def starter_mark(run: Mapping[str, Any]) -> str:
    return f"from the {run['started_from']} starter" if run.get("started_from") else ""


def read_result(folder: Path) -> dict[str, Any] | None:
    """The run's result, unless it is of other weights. It outlives a checkpoint that is deleted."""
    if not (folder / RESULT).is_file():
        return None
    result = load_json(folder / RESULT)
    if not isinstance(result, dict) or result.get("format_version") not in (
        1,
        2,
        3,
        FORMAT_VERSION,
    ):
        return None
    replaced = (folder / LAST).is_file() and _digest(folder / LAST) != result["checkpoint_sha256"]
    return None if replaced else result


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
