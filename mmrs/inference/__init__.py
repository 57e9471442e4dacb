"""Running a trained model on images and scenes. Only a .pth model imports torch."""

from .detections import Detections, Prediction
from .detector import Detector
from .files import predict_files
from .tiling import detect_tiled
from .writers import write_predictions

__all__ = [
    "Detections",
    "Detector",
    "Prediction",
    "detect_tiled",
    "predict_files",
    "write_predictions",
]
