"""Necks."""

from .lcpan import LCPAN
from .mhldet import MHLDetNeck, MHLDetPlusNeck
from .quick import QuickNeck, QuickTopDownNeck
from .scm_yolo import SCMYOLONeck
from .spd_yolo import SPDYOLONeck
from .top_down import TopDownNeck
from .yolov10 import YOLOv10Neck
