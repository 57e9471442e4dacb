"""Matching results, from any tool's file or from memory, to labels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmrs.datasets import LabelledData, Record, coco_labels
from mmrs.datasets.rotation import rotated
from mmrs.datasets.splits.lone_scene import in_whole_scenes
from mmrs.evaluation.columns import Results, file_names, has_rotated_boxes
from mmrs.evaluation.conventions import check_box_convention
from mmrs.evaluation.matching import Matcher
from mmrs.evaluation.packed import PackedResults, pack
from mmrs.geometry import Objects


def labels_for(results: Results, data: LabelledData, split: str) -> dict[str, Any]:
    """A split's labels, with the kind of box and the pixels that the results are in."""
    records, names = data.records(split), file_names(results)
    # `mmrs test` gives results in a strip's own pixels, and `predict` in the whole scene's.
    if names and not names & {Path(record.name).name for record in records if record.cut_from}:
        records = in_whole_scenes(records)
    if has_rotated_boxes(results):
        records = list(map(rotated, records))
    return coco_labels(records, data.classes, data.category_ids)


def match_results(labels: Mapping[str, Any], results: Results, protocol: str) -> Matcher:
    matcher = Matcher(labels, results, protocol)
    check_box_convention(matcher.labels, matcher.detections)
    return matcher


def match_found(
    records: Sequence[Record], found: Sequence[Objects], classes: Sequence[str]
) -> Matcher:
    """Match each record's detections. The records may be of several splits, whose ids repeat."""
    numbered = [replace(record, image_id=number) for number, record in enumerate(records)]
    results = PackedResults(dict(enumerate(map(pack, found))), range(1, len(classes) + 1))
    return Matcher(coco_labels(numbered, classes), results)
