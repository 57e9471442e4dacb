"""A count as one HTML file, which needs no Python and no network."""

import base64
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from jinja2 import Environment, PackageLoader

from mmrs.errors import UserError
from mmrs.layer.checks import by_scene, checked_features, is_on_screen
from mmrs.layer.scenes import SearchedScene
from mmrs.overwrite import check_replaceable, replacing_ours
from mmrs.review import wording
from mmrs.review.areas import Areas
from mmrs.review.maps import Map, MapMaker
from mmrs.review.pictures import as_jpeg, open_searched, read_window
from mmrs.review.plots import Plots
from mmrs.text import counted
from mmrs.version import __version__

KINDS = ("right", "false", "missed")
_SAMPLES, _SAMPLE_SIDE = 8, 160
_MOST_PARTS = 45  # of the table, as many photos or visits would fill pages
_MOST_NAMES = 8  # on a map. More areas get numbers, which the table explains
_YELLOW, _BLACK = (240, 228, 66), (0, 0, 0)

Example = tuple[SearchedScene, np.ndarray, str]  # an object's corners, and its class
Row = dict[str, Any]


def check_report(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--report takes an .html file, not {path}.")
    check_replaceable(path, overwrite)


def write_report(plots: Plots, areas: Areas, counts: Row, path: Path, overwrite: bool) -> None:
    listed = _listed_areas(counts)
    is_numbered = len(listed) > _MOST_NAMES
    labels = {name: str(n) if is_numbered else name for n, name in enumerate(listed, 1)}
    parts = [
        _described(part, counts, labels[part["area"]] if is_numbered and part["area"] else "")
        for part in wording.shown_parts(counts)
        if part["area"] is None or part["area"] in labels
    ]
    is_all_counted = all(
        wording.is_exact(row)
        for part in parts
        if part["area"] is None
        for row in part["classes"].values()
    )
    maker = _map_maker(plots, areas, labels)
    maps, images = maker.overall(), maker.single_images()
    with plots.opened():
        numbers = sorted(plots.coverage().checked)
    examples = _judged(plots, judging := list(plots.unlearned(numbers))) if numbers else {}
    if examples and not plots.job.has_model:
        examples = {"marked": examples["missed"]}
    pages = Environment(loader=PackageLoader("mmrs.review", "."), autoescape=True)
    pages.filters |= {"number": "{:,}".format, "counted": counted, "inline": _inline}
    text = pages.get_template("report.html").render(
        layer=plots.path.name,
        job=plots.job,
        counts=counts,
        opening=_opening(plots, counts, is_all_counted),
        parts=parts[:_MOST_PARTS],
        rows_left_out=max(0, len(parts) - _MOST_PARTS),
        unlisted=len(areas.names) - len(listed),
        is_all_counted=is_all_counted,
        maps=maps,
        images=images,
        map_notes=list(_map_notes(maker, maps, images)),
        has_checks=bool(maker.checked),
        examples={kind: (len(own), list(_samples(plots, own))) for kind, own in examples.items()},
        learned=len(numbers) - len(judging) if numbers else 0,
        seed=plots.layer.order and plots.layer.order.seed,
        made=f"mmrs {__version__}, {date.today()}",
    )
    with replacing_ours(path, overwrite) as staged:
        staged.write_text(text, "utf-8", "replace")


def _listed_areas(counts: Row) -> list[str]:
    """All the areas or, if they would fill pages, those with most objects. In the table's order."""
    objects: dict[str, int] = {}
    for row in (row for row in counts["table"] if row["area"] is not None):
        here = sum(max(f["detected"] or 0, f["seen"] or 0) for f in row["classes"].values())
        objects[row["area"]] = max(objects.get(row["area"], 0), here)
    if len(objects) <= wording.MOST_AREAS_LISTED:
        return list(objects)
    busiest = set(
        sorted(objects, key=lambda name: -objects[name])[: wording.MOST_AREAS_LISTED // 2]
    )
    return [name for name in objects if name in busiest]


def _described(part: Row, counts: Row, label: str) -> Row:
    about, empty = wording.describe_ground(part), ""
    if part["area"] is None and part["plots"]:
        empty = wording.describe_empty_ground(part)
    elif part["area"] and part["empty_ground"]:
        seen = wording.percent(part["empty_ground"]["seen"])
        about += f"; {seen} of the empty-looking ground looked at"
    share = part.get("searched_share")
    is_partial = share is not None and share < wording.ALL_SEARCHED
    title = wording.title_of(part, counts)
    return part | {
        "label": label,
        "title": title,
        "about": about,
        "empty": empty,
        "is_partial": is_partial,
    }


def _opening(plots: Plots, counts: Row, is_all_counted: bool) -> str:
    ground = counted(counts["images"], "image")
    if counts["searched_km2"] is not None:
        ground = f"{wording.square_km(counts['searched_km2'])} in {ground}"
    if plots.job.has_model:
        sentences = [f"A model searched {ground}."]
    else:
        sentences = [f"The survey covers {ground}. No model was used."]
    if is_all_counted:
        return f"{sentences[0]} All that ground was checked."
    return " ".join([*sentences, *wording.describe_plots(counts)])


def _map_maker(plots: Plots, areas: Areas, labels: dict[str, str]) -> MapMaker:
    objects = {scene: scene.detections.boxes.centres for scene in plots.scenes}
    with plots.opened() as file:
        if not plots.job.has_model:
            for scene, checks in by_scene(plots.checks).items():
                objects[scene] = checked_features(plots.layer, file, scene, checks).centres
        single = by_scene(check for check in plots.checks if not is_on_screen(check.row))
    checked = {scene: [check.ground for check in checks] for scene, checks in single.items()}
    return MapMaker(plots, areas, objects, checked, labels)


def _map_notes(maker: MapMaker, maps: list[Map], images: list[Map]) -> Iterator[str]:
    if len(maps) < len(maker.visits):
        yield f"These are the first {len(maps)} of {len(maker.visits):,} visits."
    if maps and maker.pictures:
        yield f"Not on the map: {counted(len(maker.pictures), 'picture')} with no CRS."
    elif len(images) < len(maker.pictures):
        yield (
            f"The {len(maker.pictures):,} pictures have no CRS, and so no place on a map. These "
            f"{len(images)} have most objects."
        )
    if maker.lacks_images:
        yield "Some images could not be opened when this report was made."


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


def _samples(plots: Plots, examples: list[Example]) -> Iterator[tuple[np.ndarray, str]]:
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
                for colour, radius in ((_BLACK, 4), (_YELLOW, 3)):
                    cv2.circle(picture, ring.mean(0).astype(int).tolist(), radius, colour, -1)
            else:
                _outline(picture, ring, _YELLOW)
            yield picture, name


def _outline(picture: np.ndarray, ring: np.ndarray, colour: tuple[int, int, int]) -> None:
    for own, width in ((_BLACK, 4), (colour, 2)):
        cv2.polylines(picture, [ring.round().astype(np.int32)], True, own, width, cv2.LINE_AA)


def _inline(picture: np.ndarray) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(as_jpeg(picture, 85)).decode()
