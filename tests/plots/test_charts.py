import numpy as np
from PIL import Image

from mmrs.plots.curves import plot_history, plot_runs
from mmrs.plots.scores import plot_confusion, plot_pr_curves
from mmrs.plots.tradeoff import plot_tradeoff

# Broken as a formula, and hidden from a legend by its underscore.
NAME = r"_a $\frac{b$ c"


def test_curves_take_epochs_without_validation(tmp_path):
    history = [{"epoch": 1, "loss": 2.0}, {"epoch": 2, "loss": 1.0, "AP": None, "AP50": 0.5}]
    assert np.array(Image.open(plot_history(history, tmp_path))).std() > 0


def test_names_stay_text(tmp_path):
    history = [{"epoch": 1, "loss": 90.0}, {"epoch": 2, "loss": 1.0}]
    plot_runs({NAME: [history]}, tmp_path / "runs.svg", NAME)
    plot_tradeoff({NAME: {NAME: (1, 50, 2), "b": (30, 50, 0)}}, tmp_path / "sizes.svg", "AP")
    plot_pr_curves({NAME: np.linspace(1, 0, 101)}, tmp_path / "pr.svg")
    plot_confusion(np.array([[3, 1], [0, 0]]), [NAME], tmp_path / "confusion.svg")
    for name in ("runs", "pr", "confusion", "sizes"):
        drawing = (tmp_path / f"{name}.svg").read_text()
        assert NAME in drawing
        assert "mathdefault" not in drawing
