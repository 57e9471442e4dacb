"""COCO-format labels and results as validated arrays, with every id replaced by an index."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import PureWindowsPath
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from mmrs.datasets.formats.coco_parsing import canonical_id, parse_coco, section
from mmrs.datasets.formats.text import to_name
from mmrs.datasets.problems import BadLabel, refusing
from mmrs.datasets.records import Id
from mmrs.errors import UserError

Entries = Sequence[Mapping[str, Any]]
Results = Entries | Mapping[str, Any]


@dataclass(frozen=True)
class Labels:
    """`image` and `label` (N,) index `images` and `classes`; `boxes` is (N, 4) as x, y, w, h."""

    images: Entries
    classes: tuple[str, ...]
    image_of_id: Mapping[Id, int]
    label_of_id: Mapping[Id, int]
    image: np.ndarray
    label: np.ndarray
    boxes: np.ndarray
    area: np.ndarray
    crowd: np.ndarray

    @property
    def most_in_an_image(self) -> int:
        return int(np.bincount(self.image).max(initial=0))


class Found(NamedTuple):
    """Detections, with columns as in `Labels`."""

    boxes: np.ndarray
    score: np.ndarray
    label: np.ndarray

    def take(self, rows: np.ndarray) -> "Found":
        return Found._make(column[rows] for column in self)


class Detections(NamedTuple):
    """How many detections each of the labels' images has, and those of the image with an index."""

    counts: np.ndarray
    of_image: Callable[[int], Found]


def rows_by_image(image: np.ndarray, images: int) -> list[np.ndarray]:
    ends = np.bincount(image, minlength=images).cumsum()
    return np.split(np.argsort(image, kind="stable"), ends[:-1])


def label_columns(content: Mapping[str, Any]) -> Labels:
    """Categories that share a name are one class, as in Roboflow's exports."""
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
    return Labels(
        images=[images[id_].entry for id_ in ids],
        classes=classes,
        image_of_id={id_: index for index, id_ in enumerate(ids)},
        label_of_id=label_of_id,
        image=np.repeat(np.arange(len(ids)), [len(images[id_].annotations) for id_ in ids]),
        label=np.array([label_of_id[annotation.category] for annotation in annotations], np.int64),
        boxes=boxes,
        area=np.where(area > 0, area, boxes[:, 2] * boxes[:, 3]),
        crowd=np.array([annotation.ignored for annotation in annotations], bool),
    )


def _stop(bad: BadLabel) -> None:
    raise bad


@refusing("The predictions")
def detection_columns(results: Results, labels: Labels) -> Detections:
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
    boxes = _numbers(entries, "bbox", (4,))
    # An inside-out box is a false alarm; a negative area would be in no size range and cost nothing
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
        expected = "four finite numbers, [x, y, width, height]" if shape else "a finite number"
        raise UserError(f"Prediction {number} has the {key} {value!r:.80}; expected {expected}.")
    return array


def _finite(values: Any, shape: tuple[int, ...]) -> np.ndarray | None:
    try:
        array = np.array(values, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        return None
    return array if array.shape == shape and np.isfinite(array).all() else None
