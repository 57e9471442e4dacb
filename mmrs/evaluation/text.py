"""Scores as text for a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from mmrs.datasets.problems import printable
from mmrs.text import format_table

CLASS_COLUMNS = ("AP", "AP50", "precision", "recall")


def format_scores(scores: Mapping[str, Any]) -> str:
    """The result of `score` as plain text; a dash marks a figure that has no labels."""
    headline = [key for key in scores if key.startswith("AP")] + ["precision", "recall"]
    columns, match = list(CLASS_COLUMNS), "IoU 0.5"
    overlap = " on rotated boxes, by polygon IoU" if scores.get("boxes") == "rotated" else ""
    if are_points := scores.get("boxes") == "points":
        headline = columns = ["AP", "precision", "recall", "f1"]
        overlap, match = " on points, matched within their size of each other", "by centres"
    rows = [["class", "labels", *columns]]
    for name, row in scores["per_class"].items():
        rows.append([name, str(row["labels"]), *_figures(row, columns)])
    most = scores["max_dets"]
    cap = (
        f"at most {most} detections per image and class"
        if most
        else "11 recall points and no limit on detections"
    )
    lines = [
        *_doubts(scores),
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
            f"Precision and recall: {match}, score {scores['score_thr']:.3f} (the best F1)."
        )
    if "lost_AP50" in scores and scores["AP50"] is not None:  # results of format 1 have none
        causes = sorted(scores["lost_AP50"].items(), key=lambda item: -item[1])
        lost = ", ".join(f"{cause.replace('_', ' ')} {share:.3f}" for cause, share in causes)
        lost = lost.replace("poor boxes", "repeats") if are_points else lost
        lines.append(f"{'AP' if are_points else 'AP50'} lost to: {lost}.")
    lines += [f"Note: {note}" for note in scores["notes"]]
    return "\n".join([*lines, *(_counts(scores) if "counted_scenes" in scores else ())])


def _doubts(scores: Mapping[str, Any]) -> list[str]:
    if not (doubts := scores.get("unlabelled")):
        return []
    strays = ", ".join(f"{own['detections']:,} {printable(name)}" for name, own in doubts.items())
    layer = scores.get("unlabelled_layer")
    return [
        "The labels may be incomplete, and a model that learned from them will count low.",
        f"Confident detections that have no label: {strays}."
        + (f" Look at {layer}." if layer else ""),
        "",
    ]


def _counts(scores: Mapping[str, Any]) -> list[str]:
    scenes, has_total = scores["counted_scenes"], scores["counted_at"] == "model"
    if not (has_total or any(row["count_spread"] for row in scores["per_class"].values())):
        return ["No count error is given: it needs scenes that did not set the threshold."]
    rows = [["class", "labels", "counted", "error", "error by scene"]]
    for name, row in scores["per_class"].items():
        error, spread = row["count_error"], row["count_spread"]
        total = [str(row["counted"]), "-" if error is None else f"{error:+.0%}"]
        by_scene = "{:+.0%} to {:+.0%}".format(*spread) if spread else "-"
        rows.append([name, str(row["counted_labels"]), *total, by_scene])
    how = f"Counted as in prediction, on scenes that did not set the thresholds: {scenes:,}."
    if not has_total:
        rows = [[*row[:2], row[-1]] for row in rows]
        how = (
            "These scenes set the thresholds, so each is counted at thresholds chosen on the rest."
        )
    span = "The errors by scene span 90% of the labels. A class in only one scene gets no error."
    return ["", format_table(rows), how, span]


def _figures(row: Mapping[str, Any], keys: Sequence[str]) -> list[str]:
    return ["-" if row[key] is None else f"{row[key]:.3f}" for key in keys]
