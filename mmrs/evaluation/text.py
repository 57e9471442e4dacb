"""Scores as text for a terminal."""

from collections.abc import Mapping
from typing import Any

from rich.cells import cell_len, set_cell_size

CLASS_COLUMNS = ("AP", "AP50", "precision", "recall")


def format_scores(scores: Mapping[str, Any]) -> str:
    """The result of `score` as plain text; a dash marks a figure that has no labels."""
    headline = [key for key in scores if key.startswith("AP")] + ["precision", "recall"]
    names = {
        name: "".join(c if c.isprintable() else " " for c in name) for name in scores["per_class"]
    }
    width = max(map(cell_len, ["class", *names.values()]))
    lines = [
        "".join(f"{key:>10}" for key in headline),
        _figures(scores, headline),
        "",
        f"{'class':<{width}}" + "".join(f"{key:>10}" for key in ("labels", *CLASS_COLUMNS)),
        *(
            f"{set_cell_size(names[name], width)}{row['labels']:>10}{_figures(row, CLASS_COLUMNS)}"
            for name, row in scores["per_class"].items()
        ),
        "",
        f"Protocol {scores['protocol']}, at most {scores['max_dets']} detections per image and "
        f"class; {scores['images']} images, {scores['labels']} labels, "
        f"{scores['detections']} detections.",
    ]
    if scores["score_thr"] is not None:
        lines.append(
            f"Precision and recall: IoU 0.5, score {scores['score_thr']:.3f} (the best F1)."
        )
    return "\n".join([*lines, *(f"Note: {note}" for note in scores["notes"])])


def _figures(row: Mapping[str, Any], keys: list[str] | tuple[str, ...]) -> str:
    return "".join(f"{'-':>10}" if row[key] is None else f"{row[key]:>10.3f}" for key in keys)
