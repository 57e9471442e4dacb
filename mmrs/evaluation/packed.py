"""A detector's results at 22 bytes each, for test sets with tens of millions of detections."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mmrs.evaluation.columns import Detections, Found, Id, Labels, canonical_id
from mmrs.files import replacing

# Boxes are kept to three decimals, so a result scores exactly as its JSON does.
_STEPS_PER_PIXEL = 1000


def pack(corners: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> Found:
    """One image's detections, from xyxy boxes in pixels."""
    boxes = np.hstack([corners[:, :2], (corners[:, 2:] - corners[:, :2]).clip(min=0)])
    steps = np.rint(boxes * _STEPS_PER_PIXEL).astype(np.int32)
    return Found(steps, scores.copy(), labels.astype(np.uint16))


@dataclass(frozen=True)
class PackedResults:
    """What `pack` made of each image, by image id. Its labels index `category_ids`."""

    images: Mapping[Id, Found]
    category_ids: Sequence[Id]

    def unpack(self, image_id: Id) -> Found:
        steps, scores, labels = self.images[image_id]
        return Found(steps / _STEPS_PER_PIXEL, scores, labels)

    def aligned(self, labels: Labels) -> Detections:
        ids = [image["id"] for image in labels.images]
        label_of = np.array([labels.label_of_id[canonical_id(id_)] for id_ in self.category_ids])

        def of_image(index: int) -> Found:
            found = self.unpack(ids[index])
            return found._replace(label=label_of[found.label])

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
                file.write(",\n" * (number > 0) + text)
            file.write("]\n")

    def _entries(self, image_id: Id) -> list[dict[str, Any]]:
        columns = (column.tolist() for column in self.unpack(image_id))
        return [
            {"image_id": image_id, "category_id": self.category_ids[c], "bbox": box, "score": score}
            for box, score, c in zip(*columns, strict=True)
        ]
