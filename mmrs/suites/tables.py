"""A suite's report as Markdown, LaTeX and CSV. Measured and published never share a column."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from mmrs.files import csv_text, replacing
from mmrs.suites.columns import column
from mmrs.text import aligned, one_line

Report = Mapping[str, Any]

_LATEX_PAGE_CHARACTERS = 150
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    # After a row's \\, these would be read as its arguments.
    "[": "{[}",
    "*": "{*}",
}


class _Field(NamedTuple):
    heading: str
    source: str  # 'measured', 'published', 'stated', or '' for what is no figure
    cells: list[str]


def write_tables(report: Report, folder: Path) -> None:
    for suffix, render in (("md", to_markdown), ("tex", to_latex), ("csv", to_csv)):
        with replacing(folder / f"table.{suffix}") as staged:
            staged.write_text(render(report), encoding="utf-8", newline="")


def to_markdown(report: Report) -> str:
    fields, notes = _layout(report, _markdown, lambda number: f" [{number}]")
    columns = []
    for field in fields:
        texts = [f"{field.heading} {field.source}".strip(), "---", *field.cells]
        heading, rule, *cells = aligned(texts, not field.source)
        columns.append([heading, "-" * (len(rule) - 1) + (":" if field.source else "-"), *cells])
    lines = [f"| {' | '.join(cells)} |" for cells in zip(*columns, strict=True)]
    title = f"**{_markdown(report['title'])}**"
    return "\n".join([title, "", *lines, "", *(f"- {note}" for note in notes), ""])


def to_latex(report: Report) -> str:
    """One float, in which a table wider than the page continues in blocks below."""
    (names, *fields), notes = _layout(report, latex_text, lambda n: f"\\textsuperscript{{{n}}}")
    blocks: list[list[list[_Field]]] = [[[names]]]
    for _, same_heading in groupby(fields, lambda field: field.heading):
        group = list(same_heading)
        if len(blocks[-1]) > 1 and sum(map(_width, [*blocks[-1], group])) > _LATEX_PAGE_CHARACTERS:
            blocks.append([[names]])
        blocks[-1].append(group)
    lines = [
        r"% Needs \usepackage{graphicx}.",
        r"\begin{table*}",
        f"\\caption{{{latex_text(report['title'])}}}",
        r"\raggedright\scriptsize\setlength{\tabcolsep}{4pt}",
        *(line for block in blocks for line in _tabular(block)),
        *(f"{note}\\par" for note in notes),
        r"\end{table*}",
    ]
    return "\n".join([*lines, ""])


def _width(group: list[_Field]) -> int:
    cells = sum(2 + max(map(len, [field.source, *field.cells])) for field in group)
    return max(cells, 2 + len(group[0].heading))


def _tabular(groups: list[list[_Field]]) -> list[str]:
    fields = [field for group in groups for field in group]
    headings = [
        f"\\multicolumn{{{len(group)}}}{{c}}{{{group[0].heading}}}"
        if group[1:]
        else group[0].heading
        for group in groups
    ]
    cells = zip(*([field.source, *field.cells] for field in fields), strict=True)
    rows = [latex_row(row) for row in (headings, *cells)]
    columns = "".join("r" if field.source else "l" for field in fields)
    return fitted_tabular(columns, [r"\hline", *rows[:2], r"\hline", *rows[2:], r"\hline"])


def latex_row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def fitted_tabular(columns: str, lines: Iterable[str]) -> list[str]:
    """A LaTeX tabular that shrinks if it is wider than the text."""
    return [
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{columns}}}",
        *lines,
        r"\end{tabular}}\par\smallskip",
    ]


def to_csv(report: Report) -> str:
    """One figure per cell, unrounded; the conventions are repeated on each row."""
    rows = report["rows"]
    table: dict[str, list[Any]] = {
        "Model": [row["name"] for row in rows],
        **{key.capitalize(): [row[key] for row in rows] for key in ("config", "start", "run")},
    }
    for key in report["columns"]:
        heading = column(key).heading
        table[f"{heading} measured"] = [row["measured"].get(key) for row in rows]
        if any(key in row["deviation"] for row in rows):
            table[f"{heading} deviation"] = [row["deviation"].get(key) for row in rows]
        for source in _quoted_sources(rows, key):
            table[f"{heading} {source}"] = [row[source].get(key) for row in rows]
    if gains := _gain_keys(report):
        table["Gain over"] = [row["baseline"] if row["gain"] else "" for row in rows]
    for key in gains:
        for part in ("mean", "low", "high"):
            table[f"{key} gain {part}"] = [row["gain"].get(key, {}).get(part) for row in rows]
    table["Notes"] = [" ".join(row["notes"]) for row in rows]
    table["Conventions"] = [" ".join(report["notes"])] * len(rows)
    text = io.StringIO()
    for cells in (table, *zip(*table.values(), strict=True)):
        csv.writer(text).writerow(csv_text(c) if isinstance(c, str) else c for c in cells)
    return text.getvalue()


def _layout(
    report: Report, escape: Callable[[str], str], mark: Callable[[int], str]
) -> tuple[list[_Field], list[str]]:
    """The escaped columns, and the notes beneath them."""
    rows = report["rows"]
    fields = [_Field("Start", "", [row["start"] for row in rows])]
    for key in report["columns"]:
        fields.append(
            _Field(column(key).heading, "measured", [_measured(row, key) for row in rows])
        )
        for source in _quoted_sources(rows, key):
            cells = [row[source].get(key, "") for row in rows]
            fields.append(_Field(column(key).heading, source, cells))
    fields.append(_Field("Gain over", "", [row["baseline"] if row["gain"] else "" for row in rows]))
    for key in _gain_keys(report):
        fields.append(_Field(f"{key} gain", "measured", [_gain(row, key) for row in rows]))
    fields.append(_Field("Measured run", "", [row["run"] for row in rows]))

    footnotes = list(dict.fromkeys(note for row in rows for note in row["notes"]))
    names = [
        escape(row["name"]) + "".join(mark(footnotes.index(note) + 1) for note in row["notes"])
        for row in rows
    ]
    escaped = [
        _Field(escape(field.heading), field.source, [escape(cell) for cell in field.cells])
        for field in fields
        if field.source or any(field.cells)
    ]
    notes = [f"{mark(number)} {escape(note)}".strip() for number, note in enumerate(footnotes, 1)]
    return [_Field("Model", "", names), *escaped], [*notes, *map(escape, report["notes"])]


def _quoted_sources(rows: list[Mapping[str, Any]], key: str) -> list[str]:
    return [name for name in ("published", "stated") if any(key in row[name] for row in rows)]


def _gain_keys(report: Report) -> list[str]:
    return list(dict.fromkeys(key for row in report["rows"] for key in row["gain"]))


def _measured(row: Mapping[str, Any], key: str) -> str:
    value, decimals = row["measured"].get(key), column(key).decimals
    if value is None or decimals is None:
        return value or ""
    deviation = f" ± {row['deviation'][key]:.{decimals}f}" if key in row["deviation"] else ""
    return f"{value:.{decimals}f}{deviation}"


def _gain(row: Mapping[str, Any], key: str) -> str:
    gain = row["gain"].get(key)
    return "{mean:+.1f} ({low:+.1f} to {high:+.1f})".format(**gain) if gain else ""


def _markdown(text: str) -> str:
    # An underscore between letters or digits starts no emphasis, and config names are full of them.
    return re.sub(r"[\\`*\[\]<>|$~&]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line(text))


def latex_text(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in one_line(text))
