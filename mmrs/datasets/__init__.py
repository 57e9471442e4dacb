"""Labelled images, read in place: one reader per format, one validated record type."""

from mmrs.datasets.export import coco_labels
from mmrs.datasets.mode import choose_mode
from mmrs.datasets.reading import read_dataset
from mmrs.datasets.records import LabelledData, Record, Roles
from mmrs.datasets.report import DataError

__all__ = [
    "DataError",
    "LabelledData",
    "Record",
    "Roles",
    "choose_mode",
    "coco_labels",
    "read_dataset",
]
