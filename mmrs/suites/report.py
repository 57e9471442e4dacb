"""A suite's figures as plain data, in the tables' units, with how each one was obtained."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from mmengine import Config

from mmrs.datasets.manifest import are_same_data
from mmrs.errors import UserError
from mmrs.evaluation.bootstrap import RESAMPLES, paired_interval, widened_for_seeds
from mmrs.models.zoo import SHIPPED
from mmrs.settings import model_settings, starting_weights
from mmrs.suites import frame_rate
from mmrs.suites.columns import CLASS_PREFIX, PER_CLASS, SCORES
from mmrs.suites.costs import Costs
from mmrs.suites.labels import Label, Result, alike, data_label, run_labels
from mmrs.suites.plan import Entry
from mmrs.suites.suite import Row, Suite

FORMAT_VERSION = 4


def _label_row(cells: dict[str, Any], labels: Sequence[Label]) -> None:
    cells["run"] = "; ".join(label.in_report for label in labels)
    cells["conditions"] = [label.in_paper for label in labels if label.in_paper]


def build_report(suite: Suite, entry_of: Mapping[str, Entry], costs: Costs) -> dict[str, Any]:
    """Entries are by row name. A cell that was not measured is absent from a row's `measured`."""
    results = {
        name: [run.result for run in entry.runs if run.result and suite.needs_training]
        for name, entry in entry_of.items()
    }
    columns = _columns(suite, [result for own in results.values() for result in own])
    rows = []
    for row in suite.rows:
        own = results.get(row.name, [])
        cells: dict[str, Any] = {
            "name": row.name,
            "config": row.config.name if row.config else "",
            "start": "",
            "run": "",
            "conditions": [],
            **_accuracy(own, columns),
            "published": dict(row.published),
            "stated": dict(row.stated),
            "uses": list(row.uses),
            "baseline": row.baseline,
            "gain": _gain(own, results.get(row.baseline, [])),
            "notes": [row.note] if row.note else [],
            "problems": [],
            "runs": [{key: result[key] for key in ("run", "test", "scores")} for result in own],
        }
        if row.results:
            _describe_files(cells, suite, entry_of[row.name])
        elif row.config:
            _describe_model(cells, suite, row, entry_of[row.name], own, costs)
        rows.append(cells)
    timed = [row["name"] for row in rows if {"fps", "latency"} & set(row["measured"])]
    conditions = None
    if timed and costs.device:
        sizes = {cfg.img_scale for name in timed if (cfg := entry_of[name].cfg)}
        conditions = {**frame_rate.conditions(costs.device), "input": sorted(sizes)}
    return {
        "format_version": FORMAT_VERSION,
        "suite": suite.name,
        "title": suite.title,
        "columns": columns,
        "modules": list(suite.modules),
        "gflops_input": suite.size,
        "counts": "papers" if suite.as_papers else "all",
        "speed": conditions,
        "rows": rows,
        "notes": [*suite.notes, *_conventions(suite, rows, conditions)],
    }


def _columns(suite: Suite, results: Sequence[Result]) -> list[str]:
    published = [key for row in suite.rows for key in row.published if key.startswith(CLASS_PREFIX)]
    measured = [CLASS_PREFIX + name for result in results for name in result["scores"]["per_class"]]
    per_class = list(dict.fromkeys([*published, *measured]))
    return [key for name in suite.columns for key in (per_class if name == PER_CLASS else [name])]


def _accuracy(results: Sequence[Result], columns: Sequence[str]) -> dict[str, dict[str, float]]:
    by_seed = [_percentages(result["scores"]) for result in results]
    values = {key: [seed[key] for seed in by_seed if key in seed] for key in columns}
    return {
        "measured": {key: statistics.mean(own) for key, own in values.items() if own},
        "deviation": {key: statistics.stdev(own) for key, own in values.items() if len(own) > 1},
    }


def _percentages(scores: Mapping[str, Any]) -> dict[str, float]:
    figures = {key: scores.get(key) for key in SCORES}
    figures |= {CLASS_PREFIX + name: own["AP50"] for name, own in scores["per_class"].items()}
    return {key: 100 * value for key, value in figures.items() if value is not None}


def _gain(after: Sequence[Result], before: Sequence[Result]) -> dict[str, dict[str, float]]:
    """Only runs that were scored on the same images, and under one protocol, can be paired."""
    both = *after, *before
    protocols = {(r["scores"]["protocol"], r["scores"].get("boxes", "upright")) for r in both}
    is_paired = len(protocols) == 1 and are_same_data(*(r["run"]["data"] for r in both))
    if not after or not before or not is_paired or after[0]["scores"]["AP"] is None:
        return {}
    gains = {}
    for key in ("AP50", "AP"):
        new, old = ([r["scores"][key] for r in side] for side in (after, before))
        by_images = paired_interval(*([r["resampled"][key] for r in s] for s in (after, before)))
        low, high = widened_for_seeds(by_images, new, old)
        mean = statistics.mean(new) - statistics.mean(old)
        gains[key] = {"mean": 100 * mean, "low": 100 * low, "high": 100 * high}
    return gains


def _describe_files(cells: dict[str, Any], suite: Suite, entry: Entry) -> None:
    cells["problems"] = [entry.problem] if entry.problem else []
    if entry.runs and entry.data:
        files = "file" if len(entry.runs) == 1 else f"files of {len(entry.runs)} runs"
        source = f"another tool's results {files}"
        _label_row(cells, [data_label(entry.data, suite.full_data), *alike(source)])
    elif entry.problem:
        _label_row(cells, alike("not measured"))


def _describe_model(
    cells: dict[str, Any],
    suite: Suite,
    row: Row,
    entry: Entry,
    results: Sequence[Result],
    costs: Costs,
) -> None:
    """Fill in the row's costs, how its weights start, and what was run."""
    labels: list[Label] = []
    if suite.needs_training or entry.cfg is None:
        problems = [entry.problem, *(run.problem for run in entry.runs)]
        cells["problems"] = [problem for problem in problems if problem]
    if entry.cfg is not None and entry.recipe is not None:
        data = entry.data if results else None
        # A row whose runs are unfinished or refused is still the network for the table's data.
        built_for = entry.data if suite.needs_training and entry.runs else None
        classes = len(built_for.classes) if built_for else entry.cfg.num_classes
        try:
            model = model_settings(entry.cfg, classes)
            measured = costs.cells(suite, row, model, entry.cfg.img_scale)
            measured |= costs.trained_cells(suite, row, entry)
            cells["measured"] |= {key: measured[key] for key in suite.columns if key in measured}
        except Exception as error:  # A user's model can raise anything, and the other rows go on.
            kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
            cells["problems"].append(f"{kind}{error}")
        if suite.needs_training:
            cells["start"] = _start(entry.cfg, results)
        labels = run_labels(entry.cfg, entry.recipe, data, suite.full_data, results)
    if cells["problems"]:
        labels += alike("incomplete" if results else "not measured")
    _label_row(cells, labels)


def _start(cfg: Config, results: Sequence[Result]) -> str:
    weights = starting_weights(cfg)
    for origin in (weights, *(result["run"].get("started_from") for result in results)):
        if origin in SHIPPED:
            return f"{origin} starter"
    if str(weights).lower() != "none":
        return "checkpoint"
    backbone = cfg.model.backbone
    if str(backbone.get("weights")).lower() != "none":
        return "ImageNet"
    return "pretrained" if "Pretrained" in str(backbone.get("init_cfg")) else "scratch"


def _conventions(
    suite: Suite, rows: Sequence[Mapping[str, Any]], timing: Mapping[str, Any] | None
) -> list[str]:
    notes = []
    if runs := [run for row in rows for run in row["runs"]]:
        caps = " or ".join(dict.fromkeys(str(run["scores"]["max_dets"]) for run in runs))
        trained = [run["run"]["hardware"]["device"] for run in runs if "hardware" in run["run"]]
        notes.append(
            f"Measured accuracy is the last epoch's, on the test images, with at most {caps} "
            f"detections per image and class. Images are counted as training/test."
            + (f" Trained on {' and '.join(dict.fromkeys(trained))}." if trained else "")
        )
        if crowded := max(run["scores"]["images_over_cap"] for run in runs):
            notes.append(f"The labels of {crowded} test images exceed that cap.")
        if {"precision", "recall"} & set(suite.columns):
            notes.append("Measured precision and recall are at IoU 0.5 and the best F1.")
    if any(row["deviation"] for row in rows):
        notes.append("Several seeds give the mean ± the sample standard deviation.")
    if gaining := [row for row in rows if row["gain"]]:
        seeds = {row["name"]: len(row["runs"]) for row in rows}
        lone = [row["name"] for row in gaining if seeds[row["name"]] + seeds[row["baseline"]] < 3]
        if len(lone) == len(gaining):
            cover = "With one seed, it leaves out the spread between seeds."
        else:
            cover = "It also covers the spread between seeds"
            cover += f", except for {', '.join(lone)}, with one seed." if lone else "."
        notes.append(
            f"A gain has its 95% interval from {RESAMPLES} paired resamples of the test images; "
            f"if that includes 0, the gain may be noise. {cover}"
        )
    if "gflops" in suite.columns:
        what = "convolution MACs, as in the paper" if suite.as_papers else "MACs, by torch's count"
        notes.append(f"Measured FLOPs are 2 x {what}, at {suite.size} x {suite.size}.")
    if {"params", "parameters"} & set(suite.columns):
        which = "the trainable ones, as in the paper" if suite.as_papers else "all, frozen or not"
        notes.append(f"Measured parameters are {which}, with RepVGG's branches merged.")
    if any(row["stated"] for row in rows):
        notes.append("Stated costs are as the row's own tool counts them.")
    if timing:
        notes.append(
            f"Measured speed: {timing['device']}; {timing['precision']}; batch {timing['batch']}; "
            f"{' or '.join(map(str, timing['input']))} px, as in the row's config; "
            "BatchNorm folded. FPS is of the network alone, and latency includes decoding and NMS, "
            "on test images at the model's own threshold."
        )
    return notes
