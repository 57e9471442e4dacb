"""What each row needs: its config, its data, and the state of its runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mmengine import Config

from mmrs.datasets import LabelledData
from mmrs.datasets.formats.text import load_json
from mmrs.engine import read_data
from mmrs.engine.provenance import keep_precision
from mmrs.engine.work_folder import LAST, METRICS
from mmrs.errors import UserError
from mmrs.models.checkpoints import images_behind, read_checkpoint
from mmrs.settings import (
    config_fingerprint,
    load_config,
    run_options,
    starting_weights,
    training_settings,
)
from mmrs.settings.deriving import check_class_count
from mmrs.suites.results import is_finished, read_result
from mmrs.suites.suite import Suite

BACKBONE_WEIGHTS = "model.backbone.weights"


@dataclass(frozen=True)
class Request:
    """`data` maps a dataset, as the configs' `data.format` names it, to a path; '' maps all."""

    work_dir: Path
    seeds: Sequence[int] = (0,)
    data: Mapping[str, str] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    train: bool = True
    speed: bool = True


@dataclass
class Run:
    """`action` is train, resume, test, reuse, or skip for the reason in `problem`."""

    name: str
    seed: int
    folder: Path
    options: dict[str, Any]
    action: str = "train"
    problem: str = ""
    result: dict[str, Any] | None = None

    def history(self) -> list[dict[str, Any]]:
        path = self.folder / METRICS
        return load_json(path)["history"] if path.is_file() else []


@dataclass
class Entry:
    """One config, whatever rows share it. `recipe` is the config as written, `cfg` as it is run."""

    path: Path
    recipe: Config | None = None
    cfg: Config | None = None
    data: LabelledData | None = None
    runs: list[Run] = field(default_factory=list)
    problem: str = ""


def make_plan(suites: Sequence[Suite], request: Request) -> dict[Path, Entry]:
    """Reads only. A config or dataset that does not load is its own rows' problem."""
    trained = {row.config for suite in suites if suite.needs_training for row in suite.rows}
    paths = dict.fromkeys(row.config for suite in suites for row in suite.rows if row.config)
    datasets = _Datasets()
    entries = {path: Entry(path) for path in paths}
    for path, entry in entries.items():
        try:
            entry.recipe = load_config(path)
            options = _options(entry.recipe, request)
            entry.cfg = load_config(path, options)
            if request.train and path in trained:
                entry.data, fingerprint = datasets.read(entry.cfg)
                check_class_count(entry.cfg, len(entry.data.classes))
                entry.runs = [
                    _plan_run(path, options, seed, request.work_dir, fingerprint)
                    for seed in request.seeds
                ]
        except UserError as error:
            entry.problem = str(error)
    return entries


def _options(recipe: Config, request: Request) -> dict[str, Any]:
    root = request.data.get(recipe.data.get("format", ""), request.data.get(""))
    options = {**run_options(data=root), **request.options}
    # So that one option serves a table in which only some rows start from ImageNet weights.
    if "weights" not in recipe.model.backbone:
        options.pop(BACKBONE_WEIGHTS, None)
    return options


class _Datasets:
    """Reads each dataset once."""

    def __init__(self) -> None:
        self.known: dict[str, tuple[LabelledData, str] | str] = {}

    def read(self, cfg: Config) -> tuple[LabelledData, str]:
        key = repr((cfg.data, starting_weights(cfg)))
        if key not in self.known:
            try:
                data = read_data(cfg, images_behind(starting_weights(cfg)))
                # Either refuses a dataset that has no such images.
                data.records("train")
                data.records("test")
                self.known[key] = data, data.fingerprint()
            except (UserError, OSError) as error:
                self.known[key] = str(error)
        known = self.known[key]
        if isinstance(known, str):
            raise UserError(known)
        return known


def _plan_run(
    path: Path, options: Mapping[str, Any], seed: int, work_dir: Path, data_fingerprint: str
) -> Run:
    name = f"{path.stem}/seed{seed}"
    folder = work_dir / name
    run = Run(name, seed, folder, {**options, **run_options(seed=seed, work_dir=folder)})
    cfg = load_config(path, run.options)
    try:
        if (folder / METRICS).is_file():
            metrics = load_json(folder / METRICS)
            recorded, finished = (
                metrics["run"],
                is_finished(metrics["run"], len(metrics["history"])),
            )
        elif (folder / LAST).is_file():
            recorded, finished = read_checkpoint(folder / LAST).run, False
        else:
            return run
        run.options |= keep_precision(cfg, recorded)
        cfg.merge_from_dict(run.options)
        if changes := _changes(recorded, cfg, data_fingerprint):
            raise UserError(
                f"{folder} holds another run ({'; '.join(changes[:3])}). It is neither scored nor "
                "replaced: move it away, or choose another --work-dir."
            )
        result = read_result(folder) if finished else None
        if result and not _changes(result["run"], cfg, data_fingerprint):
            run.action, run.result = "reuse", result
        else:
            run.action = "test" if finished else "resume"
    except (UserError, OSError) as error:
        run.action, run.problem = "skip", str(error)
    except (KeyError, TypeError):
        run.action, run.problem = "skip", f"{folder} holds files that are not those of an mmrs run."
    return run


def _changes(recorded: Mapping[str, Any], cfg: Config, data_fingerprint: str) -> list[str]:
    changes = []
    if recorded["data"]["fingerprint"] != data_fingerprint:
        changes.append("its images or labels were different")
    if recorded["config_fingerprint"] != config_fingerprint(cfg):
        before, now = recorded["settings"], training_settings(cfg)
        changes += [
            f"{key} was {before.get(key)}, not {now.get(key)}" for key in differing(before, now)
        ] or ["its settings changed on the way"]
    return changes


def differing(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    return [key for key in {**before, **after} if before.get(key) != after.get(key)]
