"""An ablation as a researcher would run it, down to the table and figures for the paper."""

import contextlib
import io
import json
import re
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure

from mmrs.cli import main
from mmrs.datasets import coco_labels, read_dataset
from mmrs.plots.canvas import draw_mean
from mmrs.suites.paper import to_paper

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("brief_ending")]
SUITE = """
title: "5% of a_b & {c}"
columns: [AP50, params, latency]
figure: {images: {IMAGE: Haze}, score: 0.3}
rows:
  - {name: Early, config: early.py}
  - {name: NWD, config: nwd.py, uses: [NWD], baseline: Early}
  - {name: Perfect, results: perfect.json, baseline: Early, stated: {params: 2.40}}
  - {name: Quoted, published: {AP50: 99.9}}
"""
STOP = "dict(type='EarlyStoppingHook', monitor='AP', rule='greater', patience=1, min_delta=2)"


def benchmark(root, scenes, suite="my ablation.yaml"):
    words = ["benchmark", root / suite, "--data", scenes, "--work-dir", root / "work", "--json"]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        status = main([*map(str, words), "--device", "cpu", "--seeds", "0", "1"])
    return status, printed.getvalue()


@pytest.fixture(scope="module")
def paper(fixtures, scenes, tmp_path_factory):
    root, data = tmp_path_factory.mktemp("paper"), read_dataset(scenes)
    labels = coco_labels(data.records("test"), data.classes, data.category_ids)
    base = f"_base_ = {str(fixtures / 'tiny.py')!r}\n"
    texts = {
        "early.py": f"{base}custom_hooks = [{STOP}]",
        "nwd.py": f"{base}load_from = {str(fixtures / 'format1/last.pth')!r}\n"
        "model = dict(bbox_head=dict(loss_bbox=dict(type='NWDLoss')))",
        "perfect.json": json.dumps([{**each, "score": 0.9} for each in labels["annotations"]]),
        "my ablation.yaml": SUITE.replace("IMAGE", data.records("test")[1].path.stem),
        "wrong.yaml": SUITE,
    }
    for name, text in texts.items():
        (root / name).write_text(text)
    status, printed = benchmark(root, scenes)
    assert status == 0, printed
    folder = root / "work/tables/my ablation"
    return SimpleNamespace(root=root, folder=folder, report=json.loads(printed)[0])


def test_rows_that_stop_early_start_from_weights_or_are_files_are_all_scored(paper):
    early, nwd, perfect, _ = paper.report["rows"]
    assert "stopped early, after epoch 2;" in early["run"]
    assert nwd["start"] == "checkpoint"
    assert all({"AP50", "params", "latency"} == set(row["measured"]) for row in (early, nwd))
    assert perfect["measured"] == {"AP50": 100}
    assert perfect["gain"]["AP50"]["mean"] == pytest.approx(100 - early["measured"]["AP50"])


def test_the_table_is_one_tabular_with_ticks_bold_and_quoted_rows_apart(paper):
    text = (paper.folder / "paper.tex").read_text()
    assert (text.count(r"\begin{tabular}"), r"\hline" in text) == (1, False)
    assert r"\label{tab:my-ablation}" in text
    rows = {
        re.match(r"\w+", line)[0]: line.split(" & ")
        for line in text.splitlines()
        if " & " in line and line[0] != "\\"
    }
    assert [rows[name][1] for name in ("Model", "Early", "NWD")] == ["NWD", "", r"\checkmark"]
    assert (rows["Perfect"][2], rows["Quoted"][2]) == (r"\textbf{100.0}", "99.9")
    assert rows["Perfect"][3].startswith(r"2.40\rlap")
    assert text.index("Perfect") < text.index("As published") < text.index("Quoted")
    assert "stopped early" in text
    assert "training/test images" in text and "shortened" not in text


def test_the_least_cost_is_bold_and_a_tie_is_bold_twice(paper):
    blank = {**paper.report["rows"][0], "deviation": {}}
    figures = [(50.01, 3.0), (50.04, 2.0), (40.0, 4.0)]
    rows = [{**blank, "measured": {"AP50": ap, "params": size}} for ap, size in figures]
    text = to_paper({**paper.report, "rows": rows})
    assert re.findall(r"\\textbf{(.*?)}", text) == ["50.0", "50.0", "2.000"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_it_compiles_with_its_figures(paper, tmp_path):
    shutil.copytree(paper.folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "main.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{amssymb,booktabs,graphicx}\begin{document}"
        r"\input{paper}\noindent\includegraphics[width=\linewidth]{training.pdf}\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "main.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, "Overfull" in result.stdout) == (0, False), result.stdout


def test_a_second_command_draws_pdfs_with_no_run_details(paper, scenes, monkeypatch):
    texts, save = {}, Figure.savefig

    def recording(figure, path, **options):
        texts[path.name] = " ".join(
            t.get_text() for t in figure.findobj(lambda a: hasattr(a, "get_text"))
        )
        save(figure, path, **options)

    monkeypatch.setattr(Figure, "savefig", recording)
    assert benchmark(paper.root, scenes)[0] == 0
    for name in ("tradeoff", "training", "pr", "detections", "heat_maps"):
        assert "epochs" in texts[f"{name}.png"] and "epochs" not in texts[f"{name}.pdf"]
        assert b"Type3" not in (paper.folder / f"{name}.pdf").read_bytes()
    assert "Haze" in texts["detections.pdf"] and "at least 0.30" in texts["detections.png"]
    assert "Perfect  100.0" in texts["pr.pdf"] and "AP50 (%)" in texts["training.pdf"]


def test_an_image_that_is_not_there_is_refused(paper, scenes, capsys):
    assert benchmark(paper.root, scenes, "wrong.yaml")[0] == 1
    assert "'IMAGE' names 0 test images" in capsys.readouterr().err


def test_a_band_is_one_sample_deviation_about_the_mean():
    axes = Figure().subplots()
    line = draw_mean(axes, [1, 2], [[10, 20], [14, 20]], 0)
    band = axes.collections[0].get_paths()[0].vertices
    assert list(line.get_ydata()) == [12, 20]
    np.testing.assert_allclose(np.unique(band[band[:, 0] == 1, 1]), [12 - 8**0.5, 12 + 8**0.5])
