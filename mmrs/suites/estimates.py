"""What a suite's runs would cost, from a few timed steps of each."""

from collections.abc import Callable, Mapping
from typing import Any

from mmrs.suites.plan import Entry
from mmrs.suites.suite import Variant
from mmrs.suites.trial import try_run


def describe_plan(
    entries: Mapping[Variant, Entry], device: str, is_timed: bool, say: Callable[[str], None]
) -> list[dict[str, Any]]:
    """A row for each run. One that has training to do gets its length and, if timed, its cost."""
    rows: list[dict[str, Any]] = []
    for variant, entry in entries.items():
        training = [run for run in entry.runs if run.action in ("train", "resume")]
        trial = {}
        if training:
            say(f"Trying {training[0].name} on {device}")
            trial = try_run(entry.path, training[0], device, "time" if is_timed else "length")
        for run in entry.runs:
            rows.append({"run": run.name, "action": run.action, "problem": run.problem})
            if run in training:
                rows[-1] |= _remaining(trial, len(run.history()))
        if not entry.runs:
            action = "skip" if entry.problem else "measure"
            rows.append({"run": variant.name, "action": action, "problem": entry.problem})
    return rows


def _remaining(trial: dict[str, Any], epochs_done: int) -> dict[str, Any]:
    if "hours" not in trial:
        return trial
    return trial | {"hours": trial["hours"] * (1 - epochs_done / trial["epochs"])}
