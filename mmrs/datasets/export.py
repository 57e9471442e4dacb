"""Records as COCO JSON."""

from collections.abc import Sequence
from typing import Any

from mmrs.datasets.records import Id, Record


def coco_labels(
    records: Sequence[Record], classes: Sequence[str], category_ids: Sequence[Id] | None = None
) -> dict[str, Any]:
    """Label `i` becomes category `category_ids[i]`, or `i + 1` without them."""
    ids = category_ids or range(1, len(classes) + 1)
    if len({record.image_id for record in records}) < len(records):
        raise ValueError("Image ids are unique within a split or a role, and these repeat.")
    annotations: list[dict[str, Any]] = []
    for record in records:
        for boxes, labels, areas, crowd in (
            (record.boxes, record.labels, record.areas, 0),
            (record.crowd_boxes, record.crowd_labels, None, 1),
        ):
            sizes = boxes[:, 2:] - boxes[:, :2]
            areas = sizes.prod(1) if areas is None else areas
            columns = (boxes[:, :2].tolist(), sizes.tolist(), labels.tolist(), areas.tolist())
            for corner, size, label, area in zip(*columns, strict=True):
                annotations.append(
                    {
                        # From 1: pycocotools reads a match with id 0 as no match.
                        "id": len(annotations) + 1,
                        "image_id": record.image_id,
                        "category_id": ids[label],
                        "bbox": corner + size,
                        "area": area,
                        "iscrowd": crowd,
                    }
                )
    return {
        "info": {},
        "images": [
            {"id": r.image_id, "file_name": r.name, "width": r.width, "height": r.height}
            for r in records
        ],
        "annotations": annotations,
        "categories": [{"id": id_, "name": name} for id_, name in zip(ids, classes, strict=True)],
    }
