"""Detection heads."""

from .anchor_based import BatchedYOLOv5Head, BatchedYOLOv7Head
from .base import DenseHead

__all__ = ["BatchedYOLOv5Head", "BatchedYOLOv7Head", "DenseHead"]
