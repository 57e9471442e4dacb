"""Detection heads."""

from .adapted import FullPrecisionTOODHead, ScheduledYOLOXHead, SummedYOLOv6Head
from .anchor_based import BatchedYOLOv5Head, BatchedYOLOv7Head
from .anchor_free import AnchorFreeHead, AnchorFreeHeadModule
from .base import DenseHead
from .heatmap import HeatmapHead, HeatmapHeadModule
from .picodet import PicoDetHead
from .yolov8 import FullPrecisionYOLOv8HeadModule
from .yolov10 import YOLOv10Head
