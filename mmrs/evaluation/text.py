"""Scores as text for a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.cells import cell_len

CLASS_COLUMNS = ("AP", "AP50", "precision", "recall")


def format_scores(scores: Mapping[str, Any]) -> str:
    """The result of `score` as plain text; a dash marks a figure that has no labels."""
    headline = [key for key in scores if key.startswith("AP")] + ["precision", "recall"]
    has_counts = "counted_at" in scores  # results of format 1 have none
    rows = [["class", "labels", *CLASS_COLUMNS, *["counted", "error"] * has_counts]]
    for name, row in scores["per_class"].items():
        rows.append([name, str(row["labels"]), *_figures(row, CLASS_COLUMNS)])
        if has_counts:
            error = row["count_error"]
            rows[-1] += [str(row["counted"]), "-" if error is None else f"{error:+.1%}"]
    overlap = " on rotated boxes, by polygon IoU" * (scores.get("boxes") == "rotated")
    most = scores["max_dets"]
    cap = f"at most {most} detections per image and class" if most else "11 points and no cap"
    lines = [
        *("".join(f"{cell:>10}" for cell in row) for row in (headline, _figures(scores, headline))),
        "",
        format_table([[name, *(f"{cell:>8}" for cell in cells)] for name, *cells in rows]),
        "",
        f"Protocol {scores['protocol']}{overlap}, {cap}; {scores['images']} images, "
        f"{scores['labels']} labels, "
        f"{scores['detections']} detections.",
    ]
    if scores["score_thr"] is not None:
        lines.append(
            f"Precision and recall: IoU 0.5, score {scores['score_thr']:.3f} (the best F1)."
        )
    if has_counts and scores["AP50"] is not None:
        if scores["counted_at"] == "model":
            lines.append("Counts: at the model's own threshold, as `mmrs predict` makes them.")
        else:
            lines.append("Counts: at the same score as precision and recall.")
        causes = sorted(scores["lost_AP50"].items(), key=lambda item: -item[1])
        lost = ", ".join(f"{cause.replace('_', ' ')} {share:.3f}" for cause, share in causes)
        lines.append(f"AP50 lost to: {lost}.")
    return "\n".join([*lines, *(f"Note: {note}" for note in scores["notes"])])


def format_table(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """Columns of users' text in any script. All but the first `left` are set to the right."""
    rows = [["".join(c if c.isprintable() else " " for c in cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(cell: str, column: int) -> str:
        space = " " * (widths[column] - cell_len(cell))
        return cell + space if column < left else space + cell

    return "\n".join("  ".join(padded(cell, n) for n, cell in enumerate(row)) for row in rows)


def _figures(row: Mapping[str, Any], keys: Sequence[str]) -> list[str]:
    return ["-" if row[key] is None else f"{row[key]:.3f}" for key in keys]
