"""A starter's run as the plain network that reports three classes, and its hits on labels."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from starter_training import FAMILIES

from mmrs.datasets import Record, read_dataset
from mmrs.geometry import Objects
from mmrs.inference.backends.onnx_file import BFLOAT16, FP32
from mmrs.inference.backends.openvino_runtime import OpenVinoBackend, runs_well
from mmrs.inference.export.onnx_export import to_onnx
from mmrs.models import build_detector
from mmrs.models.card import ModelCard
from mmrs.models.checkpoints import Checkpoint, describe_model
from mmrs.settings import load_config, model_settings

# The network takes any size, and a large tile overlaps its neighbours by a large object.
INPUT = 1024
MOST_IN_A_TILE = 3000
SAME_OBJECT = 0.55  # IoU; long boats that lie aslant and side by side overlap by almost this
HIT = 0.3  # IoU, since sources draw their boxes differently
# The datasets whose held-out sites choose each class's threshold. The junkyard is held out whole.
HELD_OUT = {
    "overhead": {
        "vehicle": ["estonia", "cats_drone_cars", "junkyard_cars"],
        "aircraft": ["hrplanes", "aerial_airport", "ucmerced"],
        "boat": ["ge_ships", "ships_aerial", "planet_ships"],
    },
    "overhead-open": {
        "vehicle": ["estonia"],
        "aircraft": ["ucmerced"],
        "boat": ["aerial_maritime"],
    },
}


def reduced(trained: Checkpoint) -> tuple[Any, ModelCard]:
    assert trained.card.classes[: len(FAMILIES)] == FAMILIES
    options = {"detections.max_per_img": MOST_IN_A_TILE}
    cfg = load_config("own_data", options | {"model.test_cfg.nms.iou_threshold": SAME_OBJECT})
    settings = model_settings(cfg, len(FAMILIES))
    model, weights = build_detector(settings).eval(), trained.state_dict
    # Kernels only: a variance can be too large or too small for half precision.
    weights = {name: t.half() if t.ndim == 4 else t for name, t in weights.items()}
    rows = {name: t[: len(FAMILIES)] for name, t in weights.items() if "class_preds" in name}
    model.load_state_dict(weights | rows)
    card = replace(trained.card, classes=FAMILIES, img_scale=INPUT, thresholds=None)
    return model, replace(card, model=describe_model(settings))


def labelled(folder: Path, split: str) -> list[Record]:
    """A split of one of prepare.py's datasets, with only the reported classes."""
    data = read_dataset(folder).only(FAMILIES).with_classes(FAMILIES)
    return data.splits.get(split) or data.splits["test"]


def quick_backend(model: Any, card: ModelCard) -> OpenVinoBackend:
    file, _ = to_onnx(model, card, "starter")
    return OpenVinoBackend(file, BFLOAT16 if runs_well(BFLOAT16) else FP32)


class Hits(NamedTuple):
    """Of one class. A label is hit at most once, by the best detection that is left."""

    scores: np.ndarray
    is_hit: np.ndarray
    labels: int

    @classmethod
    def of(cls, pairs: Iterable[tuple[Objects, Objects]]) -> "Hits":
        """From each image's detections and labels."""
        scores, is_hit, labels = [], [], 0
        for found, truth in pairs:
            found = found[np.argsort(-found.scores)]
            overlaps, labels = found.boxes.overlap(truth.boxes), labels + len(truth)
            scores += found.scores.tolist()
            for row in overlaps:
                is_hit.append(row.max(initial=0) >= HIT)
                if is_hit[-1]:
                    overlaps[:, row.argmax()] = 0
        return cls(np.array(scores), np.array(is_hit, bool), labels)

    def counts(self, threshold: float = 0) -> tuple[int, int]:
        """Detections and hits."""
        passes = self.scores > threshold
        return int(passes.sum()), int(self.is_hit[passes].sum())

    def f1(self, threshold: float = 0) -> float:
        found, hits = self.counts(threshold)
        return 2 * hits / max(found + self.labels, 1)
