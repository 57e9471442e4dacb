"""Scoring of detections under the COCO, AI-TOD and DOTA protocols. Nothing here imports torch."""

from mmrs.evaluation.metric import score
from mmrs.evaluation.protocols import detection_cap
from mmrs.evaluation.text import format_scores
