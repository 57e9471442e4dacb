"""The one way from an image to detections, and its writers. Only a .pth model imports torch."""

from mmrs.inference.detector import Detector
from mmrs.inference.job.files import predict_files
from mmrs.inference.outputs.writers import write_predictions
from mmrs.inference.prediction import Prediction
