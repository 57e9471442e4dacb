"""A count as one HTML file, which needs no Python and no network."""

import base64
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from jinja2 import Environment, PackageLoader

from mmrs.errors import UserError
from mmrs.inference.outputs.preview import read_overview
from mmrs.layer.scenes import SearchedScene
from mmrs.overwrite import check_replaceable, replacing_ours
from mmrs.review.pictures import as_jpeg, open_searched, read_window
from mmrs.review.plots import Plots
from mmrs.review.wording import shown_parts

KINDS = ("right", "false", "missed")
_SCENES, _SAMPLES = 6, 12
_OVERVIEW_SIDE, _SAMPLE_SIDE = 1400, 160
_YELLOW, _WHITE, _BLACK = (240, 228, 66), (255, 255, 255), (0, 0, 0)

Example = tuple[SearchedScene, np.ndarray, str]  # an object's corners, and its class


def write_report(plots: Plots, counts: dict[str, Any], path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--report takes an .html file, not {path}.")
    check_replaceable(path, overwrite)
    with plots.opened():
        numbers = sorted(plots.coverage().checked)
    examples = _judged(plots, judging := list(plots.unlearned(numbers)))
    busiest = sorted(plots.scenes, key=lambda scene: -len(scene.detections))
    pages = Environment(loader=PackageLoader("mmrs.review", "."), autoescape=True)
    pages.filters["number"] = "{:,}".format
    text = pages.get_template("report.html").render(
        layer=plots.path.name,
        job=plots.job,
        counts=counts,
        parts=list(shown_parts(counts)),
        has_visits=len({part["visit"] for part in counts["table"]}) > 1,
        scenes=list(_overviews(plots, busiest[:_SCENES], numbers)),
        scene_count=len(plots.scenes),
        examples={kind: (len(own), list(_samples(plots, own))) for kind, own in examples.items()},
        learned=len(numbers) - len(judging),
        seed=plots.layer.order and plots.layer.order.seed,
        made=f"mmrs {version('mmrs')}, {date.today()}",
    )
    with replacing_ours(path, overwrite) as staged:
        staged.write_text(text, "utf-8", "replace")


def _judged(plots: Plots, numbers: list[int]) -> dict[str, list[Example]]:
    """A detection is right if an object of its class is now centred in it, and no other's."""
    examples: dict[str, list[Example]] = {kind: [] for kind in KINDS}
    with plots.opened() as file:
        for number in numbers:
            scene, now = plots.plot(number)[0], plots.objects_in(file, number)
            found = scene.found_in(plots.cell_of(number))[0].best_first()
            is_free = np.ones(len(now), bool)
            for corners, label in zip(found.boxes.corners, found.labels, strict=True):
                name = plots.job.classes[label]
                gaps = np.abs(now.centres - corners.mean(0)).max(1) / np.ptp(corners, axis=0).max()
                gaps = np.where(is_free & (now.names == name), gaps, np.inf)
                if is_right := gaps.min(initial=np.inf) <= 0.5:
                    is_free[gaps.argmin()] = False
                examples["right" if is_right else "false"].append((scene, corners, name))
            examples["missed"] += [
                (scene, now.corners[n], now.names[n]) for n in np.flatnonzero(is_free)
            ]
    return examples


def _samples(plots: Plots, examples: list[Example]) -> Iterator[tuple[str, str]]:
    for row in sorted(np.random.default_rng(0).permutation(len(examples))[:_SAMPLES]):
        scene, corners, name = examples[row]
        reach = max(np.ptp(corners, axis=0).max(), *scene.info.object)
        size = np.minimum(round(2 * reach), scene.info.size)
        low = (corners.mean(0) - size / 2).clip(0, scene.info.size - size).astype(int)
        with suppress(UserError), open_searched(scene, plots.job, plots.path) as pixels:
            picture = read_window(pixels, np.r_[low, low + size], _SAMPLE_SIDE)
            picture = cv2.resize(picture, (_SAMPLE_SIDE,) * 2, interpolation=cv2.INTER_CUBIC)
            ring = (corners - low) * _SAMPLE_SIDE / size
            if plots.job.geometry == "points":
                _dots(picture, ring.mean(0)[None], 3)
            else:
                _outline(picture, ring, _YELLOW)
            yield _inline(picture), name


def _overviews(
    plots: Plots, scenes: list[SearchedScene], numbers: list[int]
) -> Iterator[tuple[str, str]]:
    checked = [plots.plot(number) for number in numbers]
    for scene in scenes:
        with suppress(UserError), open_searched(scene, plots.job, plots.path) as pixels:
            overview = read_overview(
                pixels, min(_OVERVIEW_SIDE, 2 * max(scene.info.size)) // (1 + (len(scenes) > 1))
            )
            picture, scale = overview.pixels, np.diag(overview.matrix)[:2]
            _dots(
                picture,
                scene.detections.boxes.centres * scale,
                4 if len(scenes) > 1 else 2,
            )
            for ground in (ground for own, ground in checked if own is scene):
                _outline(picture, np.array(ground.envelope.exterior.coords) * scale, _WHITE)
            yield _inline(picture), f"{Path(scene.info.source).name} {scene.info.date}"


def _dots(picture: np.ndarray, points: np.ndarray, radius: int) -> None:
    marks = np.zeros(picture.shape[:2], np.uint8)
    marks[tuple(points.astype(int).clip(0, np.array(marks.shape[::-1]) - 1).T[::-1])] = 1
    for colour, reach in ((_BLACK, radius + 1), (_YELLOW, radius)):
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * reach + 1,) * 2)
        picture[cv2.dilate(marks, disc) > 0] = colour


def _outline(picture: np.ndarray, ring: np.ndarray, colour: tuple[int, int, int]) -> None:
    for own, width in ((_BLACK, 4), (colour, 2)):
        cv2.polylines(picture, [ring.round().astype(np.int32)], True, own, width, cv2.LINE_AA)


def _inline(picture: np.ndarray) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(as_jpeg(picture, 85)).decode()
