"""A suite's report as one booktabs table, to go into a paper as it is."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmrs.files import replacing
from mmrs.suites.columns import LESS_IS_BETTER, column
from mmrs.suites.tables import Report, fitted_tabular, latex_row, latex_text

Row = Mapping[str, Any]

_COLUMN_CHARACTERS = 62  # that fit one of a page's two columns
_ABSENT = "--"


def write_paper_table(report: Report, folder: Path) -> None:
    with replacing(folder / "paper.tex") as staged:
        staged.write_text(to_paper(report), encoding="utf-8", newline="")


def to_paper(report: Report) -> str:
    """Measured rows come first. Rows that are only quoted stand apart, and are never bold."""
    rows = [row for row in report["rows"] if row["measured"] or row["problems"]]
    quoted = [row for row in report["rows"] if row not in rows and row["published"]]
    keys = [
        key
        for key in report["columns"]
        if any(key in row["measured"] or key in row["stated"] for row in rows)
        or any(key in row["published"] for row in quoted)
    ]
    shared, own = _conditions(rows)
    own += [[] for _ in quoted]
    footnotes = list(dict.fromkeys("; ".join(labels) for labels in own if labels))
    best = {key: _best(rows, key) for key in keys}
    lines = []
    for row, labels in zip([*rows, *quoted], own, strict=True):
        mark = _mark(footnotes.index("; ".join(labels))) if labels else ""
        ticks = [r"\checkmark" if name in row["uses"] else "" for name in report["modules"]]
        figures = [
            _figure(row, key, best[key]) if row in rows else _quoted(row["published"], key)
            for key in keys
        ]
        lines.append(latex_row([latex_text(row["name"]) + mark, *ticks, *figures]))
    headings = ["Model", *report["modules"], *(column(key).heading for key in keys)]
    if quoted:
        title = rf"\multicolumn{{{len(headings)}}}{{l}}{{\textit{{As published}}}} \\"
        lines[len(rows) : len(rows)] = [r"\midrule", title] if rows else [title]
    notes = [
        latex_text(" ".join(_method(report, rows, keys, shared))),
        *(f"{_mark(n)}{latex_text(text)}." for n, text in enumerate(footnotes)),
        r"\textsuperscript{\dag}As its own tool counts." if any(r["stated"] for r in rows) else "",
    ]
    width = sum(len(heading) + 2 for heading in headings) + max(
        len(r["name"]) for r in report["rows"]
    )
    kind = "table" if width <= _COLUMN_CHARACTERS else "table*"
    label = re.sub("[^A-Za-z0-9]+", "-", report["suite"]).strip("-") or "results"
    body = [r"\toprule", latex_row(map(latex_text, headings)), r"\midrule", *lines, r"\bottomrule"]
    return "\n".join(
        [
            r"% Needs \usepackage{amssymb,booktabs,graphicx}.",
            rf"\begin{{{kind}}}[t]",
            rf"\caption{{{latex_text(report['title'])}}}",
            rf"\label{{tab:{label}}}",
            r"\smallskip\centering\small\setlength{\tabcolsep}{4pt}",
            *fitted_tabular("l" + "c" * len(report["modules"]) + "r" * len(keys), body),
            rf"\parbox{{\linewidth}}{{\footnotesize {' '.join(filter(None, notes))}}}",
            rf"\end{{{kind}}}",
            "",
        ]
    )


def _conditions(rows: Sequence[Row]) -> tuple[list[str], list[list[str]]]:
    """The labels that all trained rows have, and each row's others."""
    labels = []
    for row in rows:
        own = list(row["conditions"])
        if row["start"] in ("ImageNet", "pretrained", "checkpoint"):
            own.append("starts from pretrained weights")
        labels.append(own)
    trained = [own for own, row in zip(labels, rows, strict=True) if row["config"] and row["runs"]]
    trained = trained or labels
    shared = [x for x in (trained[0] if trained else []) if all(x in own for own in trained)]
    return shared, [[label for label in own if label not in shared] for own in labels]


def _method(
    report: Report, rows: Sequence[Row], keys: Sequence[str], shared: list[str]
) -> list[str]:
    parts = [f"Measured on {'; '.join(shared)}."] if shared else []
    if any(row["deviation"] for row in rows):
        parts.append("Mean ± standard deviation over seeds.")
    if "gflops" in keys:
        which = "FLOPs of convolutions" if report["counts"] == "papers" else "FLOPs"
        parts.append(f"{which} at {report['gflops_input']} px.")
    if speed := report["speed"]:
        timed = {"fps": "FPS without NMS", "latency": "latency with NMS"}
        what = " and ".join(text for key, text in timed.items() if key in keys)
        how = f"batch 1, {speed['precision']}, {speed['device']}"
        parts.append(f"{what[:1].upper()}{what[1:]}: {how}.")
    return parts


def _mark(index: int) -> str:
    return rf"\textsuperscript{{{chr(ord('a') + index) if index < 26 else index}}}"


def _printed(row: Row, key: str) -> str | None:
    value, decimals = row["measured"].get(key), column(key).decimals
    return value if value is None or decimals is None else f"{value:.{decimals}f}"


def _best(rows: Sequence[Row], key: str) -> str | None:
    """Return the best figure as printed, so that those which look equal are treated alike."""
    values = {text for row in rows if (text := _printed(row, key))}
    if len(values) < 2 or column(key).decimals is None:
        return None
    pick = min if key in LESS_IS_BETTER else max
    winner = pick(values, key=float)
    # A bold figure must not be beaten by another tool's, though that cannot be bold itself.
    rivals = [row["stated"][key] for row in rows if key in row["stated"]]
    return winner if pick([winner, *rivals], key=float) == winner else None


def _figure(row: Row, key: str, best: str | None) -> str:
    if (text := _printed(row, key)) is None:
        stated = _quoted(row["stated"], key)
        return stated + r"\rlap{\textsuperscript{\dag}}" if key in row["stated"] else stated
    cell = rf"\textbf{{{text}}}" if text == best else latex_text(text)
    if key in row["deviation"]:
        cell += rf"\,{{\scriptsize$\pm$\,{row['deviation'][key]:.{column(key).decimals}f}}}"
    return cell


def _quoted(figures: Mapping[str, str], key: str) -> str:
    return latex_text(figures[key]) if key in figures else _ABSENT
