"""Labelled images, read in place: one reader per format, one validated record type."""

from mmrs.datasets.formats.coco_writing import coco_labels
from mmrs.datasets.problems import DataError
from mmrs.datasets.reading import read_dataset
from mmrs.datasets.records import LabelledData, Record, Roles
from mmrs.datasets.scale import choose_mode
