"""What a table says of how each row was run."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mmengine import Config

from mmrs.datasets import LabelledData
from mmrs.engine.plan.recipe import recipe_options
from mmrs.settings import training_settings
from mmrs.settings.recording import differing
from mmrs.suites.results import starter_mark
from mmrs.suites.suite import FullData
from mmrs.text import counted

# Settings that a run's label gives in words of their own.
_NAMED = ("img_scale", "train_cfg.max_epochs", "randomness.seed")

Result = Mapping[str, Any]


class Label(NamedTuple):
    """One fact of a run."""

    in_report: str  # which also says how it departs from the recipe
    in_paper: str  # for a reader who has not seen the recipe; empty if it is routine


def alike(*texts: str) -> list[Label]:
    return [Label(text, text) for text in texts if text]


def run_labels(
    cfg: Config,
    recipe: Config,
    data: LabelledData | None,
    full: FullData | None,
    results: Sequence[Result],
) -> list[Label]:
    """With no `data`, nothing was trained, and only the changed settings are named."""
    if data is None:
        return _changed_settings(cfg, recipe)
    classes, seeds = len(data.classes), [result["run"]["seed"] for result in results]
    kinds = counted(classes, "class", "classes")
    origins = dict.fromkeys(starter_mark(result["run"]) for result in results)
    return [
        data_label(data, full),
        *([] if classes == recipe.num_classes else [Label(kinds, "")]),
        *alike("scored on training images" if data.trains_on_scored("test") else ""),
        *_schedule_labels(cfg, recipe),
        *alike(*_early_stops(results), *_reduced_steps(results), *_earlier_recipe(cfg, results)),
        *_changed_settings(cfg, recipe),
        *alike(*origins, f"{'seeds' if len(seeds) > 1 else 'seed'} {', '.join(map(str, seeds))}"),
    ]


def data_label(data: LabelledData, full: FullData | None) -> Label:
    train, test = (len(data.records(role)) for role in ("train", "test"))
    if full is None or (data.format, train, test) == (full.format, full.train, full.test):
        remark = ""
    elif data.format != full.format:
        remark = f" (not {full.name})"
    else:
        is_subset = train + test < full.train + full.test
        remark = " (subset)" if is_subset else " (not the paper's split)"
    counts = f"{data.name}, {train}/{test}"
    return Label(f"{counts} images{remark}", f"{counts} training/test images{remark}")


def _schedule_labels(cfg: Config, recipe: Config) -> list[Label]:
    epochs, full, usual = cfg.train_cfg.max_epochs, recipe.train_cfg.max_epochs, recipe.img_scale
    size, length = f"{cfg.img_scale} px", counted(epochs, "epoch")
    return [
        Label(size if cfg.img_scale == usual else f"{size} (not {usual})", size),
        Label(f"{epochs} of {full} epochs (shortened)" if epochs < full else length, length),
    ]


def _early_stops(results: Sequence[Result]) -> list[str]:
    epochs = sorted({r["run"]["epoch"] for r in results if r["run"].get("stopped_early")})
    return [f"stopped early, after epoch {' or '.join(map(str, epochs))}"] if epochs else []


def _reduced_steps(results: Sequence[Result]) -> list[str]:
    plans = [result["run"].get("optimizer", {}) for result in results]
    text = "{images_per_step} images a step (not {reduced_from})"
    return list(dict.fromkeys(text.format(**plan) for plan in plans if "reduced_from" in plan))


def _earlier_recipe(cfg: Config, results: Sequence[Result]) -> list[str]:
    runs = [result["run"] for result in results if "settings" in result["run"]]
    seeds = [str(run["seed"]) for run in runs if recipe_options(cfg, run)]
    which = "" if len(seeds) == len(runs) else f" for seed {', '.join(seeds)}"
    return [f"an earlier release's recipe{which}"] if seeds else []


def _changed_settings(cfg: Config, recipe: Config) -> list[Label]:
    now = training_settings(cfg)
    changed = differing(training_settings(recipe), now)
    texts = {key: f"{key}={now.get(key)}" for key in changed if key not in _NAMED}
    return [Label(text, "" if key.startswith("speed.") else text) for key, text in texts.items()]
