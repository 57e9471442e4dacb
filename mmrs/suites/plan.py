"""What each row needs: its config, its data, and the state of its runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mmengine import Config

from mmrs.datasets import LabelledData
from mmrs.datasets.manifest import are_same_data, identity_of
from mmrs.datasets.parsing.text import load_json
from mmrs.engine import read_data
from mmrs.engine.plan.recipe import options_to_continue
from mmrs.engine.records.provenance import changes_since
from mmrs.engine.records.work_folder import LAST, METRICS
from mmrs.errors import UserError
from mmrs.models.checkpoints import read_checkpoint, read_weights
from mmrs.settings import load_config, run_options, starting_weights
from mmrs.settings.deriving import check_class_count
from mmrs.suites.results import is_finished, read_result
from mmrs.suites.suite import Suite, Variant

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
    collect: bool = False  # whether to take only the runs that are finished and scored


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

    @property
    def is_pending(self) -> bool:
        return self.action in ("train", "resume", "test")

    def history(self) -> list[dict[str, Any]]:
        path = self.folder / METRICS
        return load_json(path)["history"] if path.is_file() else []


@dataclass
class Entry:
    """One variant, whatever rows share it. `recipe` is its config as written, `cfg` as run."""

    path: Path
    recipe: Config | None = None
    cfg: Config | None = None
    data: LabelledData | None = None
    runs: list[Run] = field(default_factory=list)
    problem: str = ""


def trained_variants(suites: Sequence[Suite]) -> list[Variant]:
    rows = (row for suite in suites if suite.needs_training for row in suite.rows)
    return list(dict.fromkeys(row.config for row in rows if row.config))


def make_plan(
    suites: Sequence[Suite], request: Request, only: Variant | None = None
) -> dict[Variant, Entry]:
    """Reads only. A config or dataset that does not load is its own rows' problem."""
    trained, datasets = trained_variants(suites), _Datasets()
    variants = [only] if only else [r.config for suite in suites for r in suite.rows if r.config]
    entries = {variant: Entry(variant.path) for variant in variants}
    for variant, entry in entries.items():
        try:
            entry.recipe = load_config(variant.path)
            options = _options(entry.recipe, variant, request)
            entry.cfg = load_config(variant.path, options)
            if request.train and variant in trained:
                entry.data, identity = datasets.read(entry.cfg)
                check_class_count(entry.cfg, len(entry.data.classes))
                entry.runs = [
                    _plan_run(variant, options, seed, request.work_dir, identity)
                    for seed in request.seeds
                ]
        except UserError as error:
            entry.problem = str(error)
    return entries


def _options(recipe: Config, variant: Variant, request: Request) -> dict[str, Any]:
    root = request.data.get(recipe.data.get("format", ""), request.data.get(""))
    options = {**run_options(data=root), **request.options}
    # So that one option serves a table in which only some rows start from ImageNet weights.
    if "weights" not in recipe.model.backbone:
        options.pop(BACKBONE_WEIGHTS, None)
    return {**variant.options, **options}


class _Datasets:
    """Reads each dataset once."""

    def __init__(self) -> None:
        self.known: dict[str, tuple[LabelledData, dict[str, str]] | str] = {}

    def read(self, cfg: Config) -> tuple[LabelledData, dict[str, str]]:
        weights = starting_weights(cfg)
        key = repr((cfg.data, weights))
        if key not in self.known:
            try:
                data = read_data(cfg, read_weights(weights).trained_on if weights else ())
                # Either refuses a dataset that has no such images.
                data.records("train")
                data.records("test")
                self.known[key] = data, identity_of(data)
            except (UserError, OSError) as error:
                self.known[key] = str(error)
        known = self.known[key]
        if isinstance(known, str):
            raise UserError(known)
        return known


def _plan_run(
    variant: Variant,
    options: Mapping[str, Any],
    seed: int,
    work_dir: Path,
    identity: Mapping[str, str],
) -> Run:
    name = f"{variant.name}/seed{seed}"
    folder = work_dir / name
    run = Run(name, seed, folder, {**options, **run_options(seed=seed, work_dir=folder)})
    cfg = load_config(variant.path, run.options)
    try:
        if (folder / METRICS).is_file():
            metrics = load_json(folder / METRICS)
            recorded = metrics["run"]
            finished = is_finished(recorded, len(metrics["history"]))
        elif (folder / LAST).is_file():
            recorded, finished = read_checkpoint(folder / LAST).run, False
        else:
            return run
        run.options |= options_to_continue(cfg, recorded)
        cfg.merge_from_dict(run.options)
        if changes := _changes(recorded, cfg, identity):
            raise UserError(
                f"{folder} holds another run ({'; '.join(changes[:3])}). It is neither scored nor "
                "replaced. To train again, move or delete that folder, or choose another "
                "--work-dir."
            )
        result = read_result(folder) if finished else None
        if result and not _changes(result["run"], cfg, identity):
            run.action, run.result = "reuse", result
        else:
            run.action = "test" if finished else "resume"
    except (UserError, OSError) as error:
        run.action, run.problem = "skip", str(error)
    except (KeyError, TypeError):
        run.action, run.problem = "skip", f"{folder} holds files that are not those of an mmrs run."
    return run


def _changes(recorded: Mapping[str, Any], cfg: Config, identity: Mapping[str, str]) -> list[str]:
    changes = changes_since(recorded, cfg)
    if not are_same_data(recorded["data"], identity):
        changes.insert(0, "its images or labels were different")
    return changes
