"""Pictures of hits, misses and false alarms: the work of `mmrs test --show-dir`."""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from mmrs.errors import UserError
from mmrs.evaluation.columns import LabelColumns, as_boxes
from mmrs.evaluation.errors import ON_A_CROWD, RIGHT, Outcomes, outcomes
from mmrs.evaluation.matching import Matcher
from mmrs.geometry import Objects
from mmrs.imagery import Scene
from mmrs.inference.outputs.preview import busiest_windows, read_overview
from mmrs.overwrite import is_ours, remove_ours, replacing_ours
from mmrs.plots.detections import SHEET_CELL, draw_boxes, save_sheet, with_key

LARGEST_SIDE = 4096
COLOURS = {
    "hit": (0, 200, 83),
    "missed": (0, 160, 255),
    "false": (255, 56, 56),
    "ignored": (160,) * 3,
}
_SMALLEST_SIDE = 512  # or a caption would cover the image
_CLOSE_UPS = 9
_HIT, _MISSED, _FALSE, _IGNORED = range(4)


def check_folder(folder: Path) -> None:
    if others := [path for path in _pictures(folder) if not is_ours(path)]:
        raise UserError(f"{others[0]} may hold your own work: choose another --show-dir.")


def draw_mistakes(
    matcher: Matcher,
    thresholds: np.ndarray,
    open_image: Callable[[Mapping[str, Any]], Scene],
    folder: Path,
) -> None:
    """A picture of each image, numbered from the one with most mistakes.

    `thresholds` has one for each of the labels' classes, and `open_image` takes one of its images.
    """
    truth = matcher.labels
    marks = [_marks(each, truth, thresholds) for each in outcomes(matcher)]
    verdicts = [each.labels // len(truth.classes) for each in marks]
    wrong = [np.isin(each, (_MISSED, _FALSE)) for each in verdicts]
    names = [f"{verdict} {name}" for verdict in COLOURS for name in truth.classes]
    colours = [colour for colour in COLOURS.values() for _ in truth.classes]
    for path in _pictures(folder):  # they are numbered in an earlier test's order
        remove_ours(path)

    def save(pictures: list[np.ndarray], name: str) -> None:
        with replacing_ours(folder / f"{name}.jpg", overwrite=False) as staged:
            save_sheet(pictures, staged)

    for rank, index in enumerate(np.argsort([-each.sum() for each in wrong], kind="stable")):
        image, own = truth.images[index], marks[index]
        name = f"{rank:05}_{PurePath(image['file_name']).stem}"
        counts = np.bincount(verdicts[index], minlength=len(COLOURS))
        key = {
            f"{n:,} {k}": COLOURS[k]
            for k, n in zip(COLOURS, counts, strict=True)
            if n or k != "ignored"
        }
        with open_image(image) as scene:
            side = max(scene.width, scene.height)
            overview = read_overview(scene, min(max(side, _SMALLEST_SIDE), LARGEST_SIDE))
            picture = draw_boxes(overview.pixels, own.mapped(overview.matrix), names, colours)
            save([with_key(picture, key)], name)
            if side > LARGEST_SIDE and wrong[index].any():
                views = _close_ups(scene, own, own[wrong[index]])
                save([draw_boxes(*view, names, colours) for view in views], f"{name}.close")


def _marks(image: Outcomes, truth: LabelColumns, thresholds: np.ndarray) -> Objects:
    """Labelled by verdict and class together."""
    found, classes = image.found, len(truth.classes)
    is_kept = (found.score >= thresholds[found.label]) & (image.kind != ON_A_CROWD)
    verdicts = np.where(image.kind == RIGHT, _HIT, _FALSE)
    parts = [
        Objects.of(as_boxes(found.boxes), verdicts * classes + found.label, found.score)[is_kept]
    ]
    crowds = image.objects[truth.crowd[image.objects]]
    for verdict, rows in ((_MISSED, image.missed(truth, is_kept)), (_IGNORED, crowds)):
        parts.append(Objects.of(as_boxes(truth.boxes[rows]), verdict * classes + truth.label[rows]))
    return Objects.concatenate(parts)


def _close_ups(
    scene: Scene, marks: Objects, wrong: Objects
) -> Iterator[tuple[np.ndarray, Objects]]:
    size = np.array([scene.width, scene.height])
    window = np.minimum(size, SHEET_CELL)
    for corner in busiest_windows(wrong, size, window, _CLOSE_UPS):
        yield scene.read((*corner, *window)), marks.moved(*-corner).inside(*window)


def _pictures(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.jpg") if re.match(r"\d{5}_", path.name))
