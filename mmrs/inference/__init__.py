"""The one way from an image to detections, and its writers. Only a .pth model imports torch."""

from mmrs.inference.detector import Detector
from mmrs.inference.jobs import predict_files
from mmrs.inference.prediction import Prediction
from mmrs.inference.writers import write_predictions
