"""COCO-format labels and results as validated arrays, with every id replaced by an index."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import PureWindowsPath
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from mmrs.errors import UserError

Id = int | str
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


def label_columns(coco: Mapping[str, Any]) -> Labels:
    """Categories that share a name are one class, as in Roboflow's exports."""
    images, categories, annotations = (
        _entries(coco, key, "labels") for key in ("images", "categories", "annotations")
    )
    if not images or not categories:
        raise UserError(
            "The labels list no image or no category, so there is nothing to score against."
        )
    # Equal scores rank in the order of image ids, as they do in pycocotools.
    by_id = sorted(
        _by_id(images, "image").items(), key=lambda item: (isinstance(item[0], str), item[0])
    )
    image_of_id = {image_id: index for index, (image_id, _) in enumerate(by_id)}
    names = dict(
        zip(
            _by_id(categories, "category"),
            map(_text, _column(categories, "name", "category")),
            strict=True,
        )
    )
    classes = tuple(dict.fromkeys(names.values()))
    label_of_id = {category_id: classes.index(name) for category_id, name in names.items()}

    boxes = _numbers(_column(annotations, "bbox", "annotation"), "bbox", "annotation", (4,))
    if (negative := np.flatnonzero((boxes[:, 2:] < 0).any(axis=1))).size:
        raise UserError(
            f"Annotation {negative[0] + 1} has a negative size; a bbox is [x, y, width, height]."
        )
    area = _numbers([entry.get("area") or 0 for entry in annotations], "area", "annotation")
    crowd = _numbers([entry.get("iscrowd") or 0 for entry in annotations], "iscrowd", "annotation")
    return Labels(
        images=[image for _, image in by_id],
        classes=classes,
        image_of_id=image_of_id,
        label_of_id=label_of_id,
        image=_indices(
            annotations,
            "image_id",
            "annotation",
            lambda value: image_of_id.get(canonical_id(value)),
        ),
        label=_indices(
            annotations,
            "category_id",
            "annotation",
            lambda value: label_of_id.get(canonical_id(value)),
        ),
        boxes=boxes,
        area=np.where(area > 0, area, boxes[:, 2] * boxes[:, 3]),
        crowd=crowd != 0,
    )


def detection_columns(results: Results, labels: Labels) -> Detections:
    """Read a results list, or a whole COCO file whose annotations have scores.

    Where results carry `file_name` or `category_name`, the name decides and the id is not read.
    """
    entries = (
        _named_results(results)
        if isinstance(results, Mapping)
        else _check_entries(results, "predictions")
    )
    if all("file_name" in entry for entry in entries) and all(
        "file_name" in image for image in labels.images
    ):
        image = _indices(entries, "file_name", "prediction", _image_finder(labels.images))
    else:
        image = _indices(
            entries,
            "image_id",
            "prediction",
            lambda value: labels.image_of_id.get(canonical_id(value)),
        )
    if all("category_name" in entry for entry in entries):
        label_of_name = {name: index for index, name in enumerate(labels.classes)}
        label = _indices(
            entries, "category_name", "prediction", lambda name: label_of_name.get(_text(name))
        )
    else:
        label = _indices(
            entries,
            "category_id",
            "prediction",
            lambda value: labels.label_of_id.get(canonical_id(value)),
        )
    boxes = _numbers(_column(entries, "bbox", "prediction"), "bbox", "prediction", (4,))
    # An inside-out box is a false alarm; a negative area would be in no size range and cost nothing
    boxes[:, 2:] = boxes[:, 2:].clip(min=0)
    scores = _numbers(_column(entries, "score", "prediction"), "score", "prediction")
    found, rows = Found(boxes, scores, label), rows_by_image(image, len(labels.images))
    return Detections(np.array([len(own) for own in rows]), lambda index: found.take(rows[index]))


def _named_results(coco: Mapping[str, Any]) -> Entries:
    """Give the annotations of a whole COCO file the names that its own ids stand for."""
    results = _entries(coco, "annotations", "predictions")
    for section, kind, source, target in (
        ("images", "image", "file_name", "file_name"),
        ("categories", "category", "name", "category_name"),
    ):
        listed = _by_id(_check_entries(coco.get(section, []), section), kind)
        if listed and all(source in entry for entry in listed.values()):
            found = _lookup(
                results, f"{kind}_id", "prediction", _getter(listed), "its own file does"
            )
            results = [
                {**result, target: entry[source]}
                for result, entry in zip(results, found, strict=True)
            ]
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


def canonical_id(value: Any) -> Id:
    """3, 3.0 and "3" are the same id."""
    text = _text(value)
    whole = text.removesuffix(".0")
    return int(whole) if whole.isdecimal() and len(whole) < 100 else text


def _entries(coco: Any, key: str, what: str) -> Entries:
    if not isinstance(coco, Mapping) or key not in coco:
        raise UserError(f'The {what} are not in COCO format: they have no "{key}" list.')
    return _check_entries(coco[key], f'{what}\' "{key}"')


def _check_entries(entries: Any, what: str) -> Entries:
    if not isinstance(entries, list | tuple) or not all(
        isinstance(entry, dict) for entry in entries
    ):
        raise UserError(f"The {what} are not in COCO format: expected a list of JSON objects.")
    return entries


def _by_id(entries: Entries, kind: str) -> dict[Id, Mapping[str, Any]]:
    ids = [canonical_id(value) for value in _column(entries, "id", kind)]
    if repeated := [value for value, count in Counter(ids).items() if count > 1]:
        raise UserError(
            f"The {kind} id {repeated[0]!r} is used more than once, so its boxes are ambiguous."
        )
    return dict(zip(ids, entries, strict=True))


def _column(entries: Entries, key: str, kind: str) -> list[Any]:
    values = [entry.get(key) for entry in entries]
    for number, value in enumerate(values, 1):
        if value is None:
            raise UserError(f'{kind.capitalize()} {number} has no "{key}".')
    return values


def _lookup(
    entries: Entries, key: str, kind: str, find: Callable[[Any], Any], source: str
) -> list[Any]:
    values = _column(entries, key, kind)
    find_once = cache(find)
    found = [find_once(str(value)) for value in values]
    if None in found:
        first = found.index(None)
        raise UserError(
            f"{kind.capitalize()} {first + 1} has the {key} {values[first]!r}, which {source} "
            f"not list ({found.count(None)} of {len(found)} {kind}s have an unknown one)."
        )
    return found


def _indices(
    entries: Entries, key: str, kind: str, find: Callable[[Any], int | None]
) -> np.ndarray:
    return np.array(_lookup(entries, key, kind, find, "the labels do"), dtype=np.int64)


def _numbers(values: list[Any], key: str, kind: str, shape: tuple[int, ...] = ()) -> np.ndarray:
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
        raise UserError(
            f"{kind.capitalize()} {number} has the {key} {value!r:.80}; expected {expected}."
        )
    return array


def _finite(values: Any, shape: tuple[int, ...]) -> np.ndarray | None:
    try:
        array = np.array(values, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        return None
    return array if array.shape == shape and np.isfinite(array).all() else None
