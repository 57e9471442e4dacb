"""Rows that are another tool's results files, scored on the images of the suite's own rows."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmrs.datasets import LabelledData, read_dataset
from mmrs.datasets.manifest import identity_of
from mmrs.datasets.parsing.text import load_json
from mmrs.errors import UserError
from mmrs.evaluation.metric import summarise
from mmrs.evaluation.results_files import labels_for, match_results
from mmrs.suites.plan import Entry, Request, Run
from mmrs.suites.results import figures_of
from mmrs.suites.suite import Row, Suite, Variant


def score_files(
    suite: Suite, entries: Mapping[Variant, Entry], request: Request
) -> dict[str, Entry]:
    """An entry for each such row, by its name, with a run for each file."""
    scored = {}
    for row in (row for row in suite.rows if row.results):
        scored[row.name] = entry = Entry(row.results[0])
        if not (request.train and suite.needs_training):
            continue
        try:
            entry.data, protocol = _data_for(row, suite, entries, request)
            entry.runs = [
                Run(str(path), number, path.parent, {}, result=_score(path, entry.data, protocol))
                for number, path in enumerate(row.results)
            ]
        except (UserError, OSError) as error:
            entry.problem = str(error)
    return scored


def _data_for(
    row: Row, suite: Suite, entries: Mapping[Variant, Entry], request: Request
) -> tuple[LabelledData, str]:
    """Return the data and protocol of a row's baseline, or of the first row with a config."""
    for other in sorted(suite.rows, key=lambda other: other.name != row.baseline):
        entry = entries.get(other.config) if other.config else None
        if entry and entry.data and entry.cfg is not None:
            evaluator = entry.cfg.test_evaluator
            asked = evaluator.get("protocol") if isinstance(evaluator, Mapping) else None
            return entry.data, asked or entry.data.protocol
    if len(request.data) != 1:
        raise UserError("results are scored on a dataset's test images: give it with --data")
    data = read_dataset(next(iter(request.data.values())))
    return data, data.protocol


def _score(path: Path, data: LabelledData, protocol: str) -> dict[str, Any]:
    predictions = load_json(path)
    try:
        matcher = match_results(labels_for(predictions, data, "test"), predictions, protocol)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    return {
        "run": {"data": {"name": data.name, **identity_of(data)}},
        "test": {"results": str(path)},
        **figures_of(matcher, summarise(matcher)),
    }
