"""Necks."""

from .lcpan import LCPAN
from .mhldet import MHLDetNeck
from .scm_yolo import SCMYOLONeck
from .spd_yolo import SPDYOLONeck
from .yolov10 import YOLOv10Neck

__all__ = ["LCPAN", "MHLDetNeck", "SCMYOLONeck", "SPDYOLONeck", "YOLOv10Neck"]
