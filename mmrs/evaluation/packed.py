"""A detector's results at 22 bytes an upright box, for test sets with tens of millions."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mmrs.datasets.formats.coco_parsing import canonical_id
from mmrs.datasets.formats.coco_writing import coco_entries
from mmrs.datasets.records import Id
from mmrs.evaluation.columns import Detections, Found, LabelColumns, as_boxes, as_rows
from mmrs.files import replacing
from mmrs.geometry import Objects

# Boxes are kept to three decimals, so a result scores exactly as its JSON does.
_DECIMALS = 3
_STEPS_PER_PIXEL = 10**_DECIMALS


def pack(found: Objects) -> Found:
    """One image's detections."""
    steps = np.rint(as_rows(found.boxes) * _STEPS_PER_PIXEL).astype(np.int32)
    return Found(steps, found.scores.copy(), found.labels.astype(np.uint16))


@dataclass(frozen=True)
class PackedResults:
    """What `pack` made of each image, by image id. Its labels index `category_ids`."""

    images: Mapping[Id, Found]
    category_ids: Sequence[Id]

    @property
    def is_rotated(self) -> bool:
        return any(found.boxes.shape[1] > 4 for found in self.images.values())

    def unpack(self, image_id: Id) -> Objects:
        steps, scores, labels = self.images[image_id]
        return Objects.of(as_boxes(steps / _STEPS_PER_PIXEL), labels, scores)

    def aligned(self, labels: LabelColumns) -> Detections:
        ids = [image["id"] for image in labels.images]
        label_of = np.array([labels.label_of_id[canonical_id(id_)] for id_ in self.category_ids])

        def of_image(index: int) -> Found:
            steps, scores, own = self.images[ids[index]]
            rows = steps / _STEPS_PER_PIXEL
            if rows.shape[1] != labels.boxes.shape[1]:
                boxes = as_boxes(rows)
                rows = boxes.corners.reshape(-1, 8) if labels.is_rotated else boxes.xywh
            return Found(rows, scores, label_of[own])

        return Detections(np.array([len(self.images[id_].score) for id_ in ids]), of_image)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """The COCO results, one at a time."""
        for image_id in self.images:
            yield from self._entries(image_id)

    def write(self, path: str | Path) -> None:
        """Save a COCO results list, an image at a time."""
        texts = (json.dumps(self._entries(id_), allow_nan=False)[1:-1] for id_ in self.images)
        with replacing(path) as staged, staged.open("w") as file:
            file.write("[")
            for number, text in enumerate(filter(None, texts)):
                file.write(f",\n{text}" if number else text)
            file.write("]\n")

    def _entries(self, image_id: Id) -> list[dict[str, Any]]:
        found = self.unpack(image_id)
        scores = {"score": found.scores.tolist()}
        return coco_entries(image_id, found, self.category_ids, scores, _DECIMALS)
