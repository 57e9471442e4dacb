"""COCO-format labels and results as validated arrays, with every id replaced by an index."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import PureWindowsPath
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from mmrs.datasets.formats.coco_parsing import (
    POINTS_KEY,
    Annotation,
    canonical_id,
    outline_of,
    parse_coco,
    section,
)
from mmrs.datasets.parsing.shapes import corners_of
from mmrs.datasets.parsing.text import to_name
from mmrs.datasets.problems import BadLabel, refusing
from mmrs.datasets.records import Id
from mmrs.errors import UserError
from mmrs.geometry import Boxes, Objects, RotatedBoxes
from mmrs.geometry.selection import one_class_each

Entries = Sequence[Mapping[str, Any]]
Results = Entries | Mapping[str, Any]


@dataclass(frozen=True)
class LabelColumns:
    """`image` and `label` (N,) index `images` and `classes`; `boxes` are as `as_rows` has them."""

    images: Entries
    classes: tuple[str, ...]
    image_of_id: Mapping[Id, int]
    label_of_id: Mapping[Id, int]
    image: np.ndarray
    label: np.ndarray
    boxes: np.ndarray
    area: np.ndarray
    crowd: np.ndarray  # not counted, and any number of detections may lie on it
    region: np.ndarray  # overlap with it is the share of a detection that it covers
    difficult: np.ndarray
    unlabelled: Mapping[int, list[int]]  # by image: classes whose detections are not judged there
    are_points: bool = False  # which are matched by distance

    @property
    def is_rotated(self) -> bool:
        return self.boxes.shape[1] > 4

    @property
    def most_in_an_image(self) -> int:
        return int(np.bincount(self.image).max(initial=0))


class Found(NamedTuple):
    """Detections, with columns as in `LabelColumns`."""

    boxes: np.ndarray
    score: np.ndarray
    label: np.ndarray

    @property
    def areas(self) -> np.ndarray:
        return (
            as_boxes(self.boxes).areas
            if self.boxes.shape[1] > 4
            else self.boxes[:, 2] * self.boxes[:, 3]
        )

    def likeliest(self) -> np.ndarray:
        """Indices that keep each object under one class, as a model's own thresholds do."""
        return one_class_each(Objects.of(as_boxes(self.boxes), self.label, self.score))

    def take(self, rows: np.ndarray) -> "Found":
        return Found._make(column[rows] for column in self)


class Detections(NamedTuple):
    """How many detections each of the labels' images has, and those of the image with an index."""

    counts: np.ndarray
    of_image: Callable[[int], Found]


def as_rows(boxes: Boxes) -> np.ndarray:
    """(N, 4) x, y, w, h of upright boxes, or (N, 8) corners of rotated ones."""
    return boxes.values if boxes.is_rotated else boxes.xywh


def as_boxes(rows: np.ndarray) -> Boxes:
    return RotatedBoxes(rows) if rows.shape[1] > 4 else Boxes.from_xywh(rows)


def rows_by_image(image: np.ndarray, images: int) -> list[np.ndarray]:
    ends = np.bincount(image, minlength=images).cumsum()
    return np.split(np.argsort(image, kind="stable"), ends[:-1])


def label_columns(content: Mapping[str, Any], rotated: bool = False) -> LabelColumns:
    """Categories that share a name are one class, as in Roboflow's exports.

    With `rotated`, the boxes are the outlines' corners, unless those are all upright.
    """
    with refusing("The labels"):
        images, categories = parse_coco(content, _stop)
        section(content, "annotations")
    if not images or not categories:
        raise UserError(
            "The labels list no image or no category, so there is nothing to score against."
        )
    # Equal scores rank in the order of image ids, as they do in pycocotools.
    ids = sorted(images, key=lambda id_: (isinstance(id_, str), id_))
    classes = tuple(dict.fromkeys(category.name for category in categories.values()))
    label_of_id = {id_: classes.index(category.name) for id_, category in categories.items()}
    annotations = [annotation for id_ in ids for annotation in images[id_].annotations]
    boxes = np.array([annotation.xywh for annotation in annotations]).reshape(-1, 4)
    if (negative := np.flatnonzero((boxes[:, 2:] < 0).any(axis=1))).size:
        raise UserError(
            f"Annotation {annotations[negative[0]].number} has a negative size; a bbox is "
            "[x, y, width, height]."
        )
    area = np.array([annotation.area for annotation in annotations])
    area = np.where(area > 0, area, boxes[:, 2] * boxes[:, 3])
    if rotated and _any_rotated(corners := _label_corners(annotations, boxes)):
        boxes, area = corners.values, corners.areas
    crowd = np.array([annotation.ignored for annotation in annotations], bool)
    unlabelled = {}
    for index, id_ in enumerate(ids):
        if names := images[id_].unlabelled:
            boxed = {categories[each.category].name for each in images[id_].annotations}
            unlabelled[index] = [classes.index(name) for name in names - boxed]
    return LabelColumns(
        images=[images[id_].entry for id_ in ids],
        classes=classes,
        are_points=isinstance(info := content.get("info"), dict) and info.get(POINTS_KEY) is True,
        image_of_id={id_: index for index, id_ in enumerate(ids)},
        label_of_id=label_of_id,
        image=np.repeat(np.arange(len(ids)), [len(images[id_].annotations) for id_ in ids]),
        label=np.array([label_of_id[annotation.category] for annotation in annotations], np.int64),
        boxes=boxes,
        area=area,
        crowd=crowd,
        region=crowd,
        difficult=np.array([annotation.difficult for annotation in annotations], bool),
        unlabelled=unlabelled,
    )


@refusing("The labels")
def _label_corners(annotations: Sequence[Annotation], xywh: np.ndarray) -> Boxes:
    """Four corners stay as labelled, and any other outline is its least rectangle."""
    corners = Boxes.from_xywh(xywh).corners
    for row, annotation in enumerate(annotations):
        if points := outline_of(annotation):
            count = 4 if _is_four_corners(annotation.segmentation) else None
            corners[row] = corners_of(np.reshape(points, (-1, 2))[:count])
    return RotatedBoxes.of_corners(corners)


def _is_four_corners(segmentation: Any) -> bool:
    is_one_ring = isinstance(segmentation, list) and len(segmentation) == 1
    return is_one_ring and isinstance(segmentation[0], list) and len(segmentation[0]) == 8


def _any_rotated(boxes: Boxes) -> bool:
    return bool((boxes.areas < (1 - 1e-3) * Boxes(boxes.envelopes).areas).any())


@refusing("The predictions")
def has_rotated_boxes(results: Results) -> bool:
    """Whether each has four corners as its segmentation. Some tools write an upright box so."""
    whole = results if isinstance(results, Mapping) else {"annotations": results}
    entries = section(whole, "annotations")
    are_corners = all(_is_four_corners(entry.get("segmentation")) for entry in entries)
    return are_corners and _any_rotated(RotatedBoxes(_numbers(entries, "segmentation", (1, 8))))


def _stop(bad: BadLabel) -> None:
    raise bad


@refusing("The predictions")
def detection_columns(results: Results, labels: LabelColumns) -> Detections:
    """Read a results list, or a whole COCO file whose annotations have scores.

    Where results carry `file_name` or `category_name`, the name decides and the id is not read.
    """
    entries = _named_results(results if isinstance(results, Mapping) else {"annotations": results})
    if all("file_name" in entry for entry in (*entries, *labels.images)):
        image = _indices(entries, "file_name", _image_finder(labels.images))
    else:
        image = _indices(entries, "image_id", _getter(labels.image_of_id))
    if all("category_name" in entry for entry in entries):
        label_of_name = {name: index for index, name in enumerate(labels.classes)}
        label = _indices(entries, "category_name", lambda name: label_of_name.get(to_name(name)))
    else:
        label = _indices(entries, "category_id", _getter(labels.label_of_id))
    if labels.is_rotated:
        boxes = _numbers(entries, "segmentation", (1, 8))[:, 0]
    elif all("bbox" not in each for each in entries) and has_rotated_boxes(entries):
        boxes = RotatedBoxes(_numbers(entries, "segmentation", (1, 8))).xywh
    else:
        boxes = _numbers(entries, "bbox", (4,))
        # An inside-out box is a false alarm; with a negative area it would be in no size range.
        boxes[:, 2:] = boxes[:, 2:].clip(min=0)
    scores = _numbers(entries, "score")
    found, rows = Found(boxes, scores, label), rows_by_image(image, len(labels.images))
    return Detections(np.array([len(own) for own in rows]), lambda index: found.take(rows[index]))


@refusing("The predictions")
def file_names(results: Results) -> set[str]:
    """The last part of each path by which results name their images."""
    whole = results if isinstance(results, Mapping) else {"annotations": results}
    entries = [*section({"images": [], **whole}, "images"), *section(whole, "annotations")]
    paths = {str(entry["file_name"]) for entry in entries if "file_name" in entry}
    return {PureWindowsPath(_text(path)).name for path in paths}


def _named_results(coco: Mapping[str, Any]) -> Entries:
    """Give the annotations of a whole COCO file the names that its own ids stand for."""
    results: Entries = section(coco, "annotations")
    lists = {key: coco.get(key, []) for key in ("images", "categories")}
    named = [entry for entry in section(lists, "categories") if "name" in entry]
    images, categories = parse_coco({**lists, "categories": named}, _stop)
    names: dict[tuple[str, str], dict[Id, Any]] = {
        ("image_id", "file_name"): {k: image.entry.get("file_name") for k, image in images.items()},
        ("category_id", "category_name"): {k: each.name for k, each in categories.items()},
    }
    for (key, target), listed in names.items():
        if listed and None not in listed.values():
            found = _lookup(results, key, _getter(listed), "its own file does")
            results = [{**each, target: name} for each, name in zip(results, found, strict=True)]
    return results


def _getter(listed: Mapping[Id, Any]) -> Callable[[Any], Any]:
    return lambda value: listed.get(canonical_id(value))


def _image_finder(images: Entries) -> Callable[[Any], int | None]:
    """Match a path to the one labelled image whose path ends the same way for longest."""
    paths = [PureWindowsPath(_text(image["file_name"])).parts[::-1] for image in images]
    by_name: dict[tuple[str, ...], list[int]] = {}
    for index, path in enumerate(paths):
        by_name.setdefault(path[:1], []).append(index)

    def find(file_name: Any) -> int | None:
        wanted = PureWindowsPath(_text(file_name)).parts[::-1]
        candidates = by_name.get(wanted[:1], [])
        for depth in range(2, len(wanted) + 2):
            candidates = [
                index for index in candidates if paths[index][:depth] == wanted[:depth]
            ] or candidates
        if len(candidates) > 1:
            rivals = " and ".join(str(images[index]["file_name"]) for index in candidates[:2])
            raise UserError(
                f"The predictions' file_name {file_name!r} fits both {rivals}; "
                "give more of its path."
            )
        return candidates[0] if candidates else None

    return find


def _text(value: Any) -> str:
    return normalize("NFC", str(value)).strip()


def _column(entries: Entries, key: str) -> list[Any]:
    values = [entry.get(key) for entry in entries]
    for number, value in enumerate(values, 1):
        if value is None:
            raise UserError(f'Prediction {number} has no "{key}".')
    return values


def _lookup(entries: Entries, key: str, find: Callable[[Any], Any], source: str) -> list[Any]:
    values = _column(entries, key)
    find_once = cache(find)
    found = [find_once(str(value)) for value in values]
    if None in found:
        first = found.index(None)
        raise UserError(
            f"Prediction {first + 1} has the {key} {values[first]!r}, which {source} "
            f"not list ({found.count(None)} of {len(found)} predictions have an unknown one)."
        )
    return found


def _indices(entries: Entries, key: str, find: Callable[[Any], int | None]) -> np.ndarray:
    return np.array(_lookup(entries, key, find, "the labels do"), dtype=np.int64)


def _numbers(entries: Entries, key: str, shape: tuple[int, ...] = ()) -> np.ndarray:
    values = _column(entries, key)
    if not values:
        return np.zeros((0, *shape))
    array = _finite(values, (len(values), *shape))
    if array is None:
        number, value = next(
            (number, value)
            for number, value in enumerate(values, 1)
            if _finite(value, shape) is None
        )
        expected = {0: "a finite number", 1: "four finite numbers, [x, y, width, height]"}.get(
            len(shape), "four corners"
        )
        raise UserError(f"Prediction {number} has the {key} {value!r:.80}; expected {expected}.")
    return array


def _finite(values: Any, shape: tuple[int, ...]) -> np.ndarray | None:
    try:
        array = np.array(values, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        return None
    return array if array.shape == shape and np.isfinite(array).all() else None
