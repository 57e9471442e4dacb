import csv
import io
from itertools import pairwise

import pytest
from markdown_it import MarkdownIt

from mmrs.suites.tables import to_csv, to_latex, to_markdown

NAME = r"=[a](b) | *c* _d_ e_f $g$ <i> 5% \input{x} & ~^#`"


@pytest.fixture
def report():
    blank = {"config": "", "start": "", "run": "", "baseline": "", "notes": []}
    blank |= {"measured": {}, "deviation": {}, "published": {}, "stated": {}, "gain": {}}
    ours = {
        "name": NAME,
        "run": "4/2 images (subset)",
        "measured": {"AP50": 12.34, f"AP50 {NAME}": 5.0},
        "deviation": {"AP50": 0.56},
        "baseline": "@quoted",
        "gain": {"AP50": {"mean": -1.0, "low": -2.5, "high": 0.5}},
    }
    quoted = {"name": "@quoted", "published": {"AP50": "60.680"}, "notes": ["Not reproduced."]}
    rows = [blank | ours, blank | quoted]
    return {"title": "T", "columns": ["AP50", f"AP50 {NAME}"], "rows": rows, "notes": ["At 640."]}


def test_markdown_renders_to_these_cells(report):
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(to_markdown(report))
    cells = [
        "".join(part.content for part in token.children if part.type == "text")
        for before, token in pairwise(tokens)
        if before.type in ("th_open", "td_open")
    ]
    width = len(cells) // 3
    assert {cells[n]: (cells[n + width], cells[n + 2 * width]) for n in range(width)} == {
        "Model": (NAME, "@quoted [1]"),
        "AP50 (%) measured": ("12.3 ± 0.6", ""),
        "AP50 (%) published": ("", "60.680"),
        f"AP50 {NAME} (%) measured": ("5.0", ""),
        "Gain over": ("@quoted", ""),
        "AP50 gain measured": ("-1.0 (-2.5 to +0.5)", ""),
        "Measured run": ("4/2 images (subset)", ""),
    }


def test_csv_keeps_numbers_numbers_and_names_text(report):
    ours, quoted = csv.DictReader(io.StringIO(to_csv(report)))
    assert (ours["Model"], ours["Gain over"]) == (f"'{NAME}", "'@quoted")
    assert (ours["AP50 (%) measured"], ours["AP50 (%) deviation"]) == ("12.34", "0.56")
    assert (ours["AP50 gain low"], ours["Run"]) == ("-2.5", "4/2 images (subset)")
    assert (quoted["AP50 (%) measured"], quoted["AP50 (%) published"]) == ("", "60.680")


def test_latex_runs_no_command_from_a_name(report):
    rows = [line for line in to_latex(report).splitlines() if line.endswith(r" \\")]
    assert rows[2].removesuffix(r" \\").split(" & ")[:2] == [
        r"={[}a](b) \textbar{} {*}c{*} \_d\_ e\_f \$g\$ \textless{}i\textgreater{} 5\% "
        r"\textbackslash{}input\{x\} \& \textasciitilde{}\textasciicircum{}\#`",
        r"12.3 $\pm$ 0.6",
    ]


def test_a_wide_latex_table_continues_with_its_names_and_loses_no_cell(report):
    figures = {f"AP50 class{n}": 100.0 + n for n in range(30)}
    row = report["rows"][1] | {"measured": figures}
    text = to_latex(report | {"columns": list(figures), "rows": [row]})
    rows = [line[:-3].split(" & ") for line in text.splitlines() if line.startswith("@quoted")]
    assert len(rows) == text.count(r"\begin{tabular}") > 1
    assert [float(cell) for row in rows for cell in row[1:]] == list(figures.values())
