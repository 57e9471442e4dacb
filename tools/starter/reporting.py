"""A starter's run as the plain network that reports some of its classes, and its hits on labels."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from starter_training import CLASSES, FAMILIES, KINDS, LARGE_KINDS, LARGE_VEHICLE

from mmrs.datasets import Record, read_dataset
from mmrs.geometry import Objects
from mmrs.inference.backends.onnx_file import BFLOAT16, FP32
from mmrs.inference.backends.openvino_runtime import OpenVinoBackend, runs_well
from mmrs.inference.export.onnx_export import to_onnx
from mmrs.models import build_detector
from mmrs.models.card import ModelCard
from mmrs.models.checkpoints import Checkpoint, describe_model, without_starter_parts

# The network takes any size, and a large tile overlaps its neighbours by a large object.
INPUT = 1024
MOST_IN_A_TILE = 3000
SAME_OBJECT = 0.55  # IoU; long boats that lie aslant and side by side overlap by almost this
VOTERS = 0.65  # the IoU of the candidates whose mean a box is
HIT = 0.3  # IoU, since sources draw their boxes differently
# The datasets whose held-out sites choose each class's threshold. The junkyard is held out whole.
HELD_OUT = {
    "overhead": {
        "vehicle": ["estonia", "cats_drone_cars", "junkyard_cars"],
        "aircraft": ["hrplanes", "aerial_airport", "ucmerced"],
        "boat": ["ge_ships", "ships_aerial", "planet_ships"],
        LARGE_VEHICLE: ["simd"],  # Estonia's held-out sites have three
        "tree": ["naip_urban_trees", "neon_crowns", "false_colour_palms"],
        "storage tank": ["airbus_tanks"],
        "swimming pool": ["cannes_pools"],
        "wind turbine": ["naip_turbines"],
    },
    "overhead-open": {
        "vehicle": ["estonia"],
        # Its own sites have too few of these to choose by. It learns nothing from the others.
        "aircraft": ["hrplanes", "aerial_airport", "ucmerced"],
        "boat": ["aerial_maritime", "ge_ships", "ships_aerial", "planet_ships"],
        LARGE_VEHICLE: ["simd"],
        "tree": ["naip_urban_trees", "neon_crowns"],
        "wind turbine": ["naip_turbines"],
    },
}


def reduced(trained: Checkpoint, classes: Sequence[str]) -> tuple[Any, ModelCard]:
    """`classes` begin with the families. The others are reported only on request."""
    trained = without_starter_parts(trained)
    settings = copy.deepcopy(trained.card.model)
    settings["bbox_head"]["head_module"]["num_classes"] = len(classes)
    settings["test_cfg"]["max_per_img"] = MOST_IN_A_TILE
    settings["test_cfg"]["nms"] |= {"iou_threshold": SAME_OBJECT, "vote_iou": VOTERS}
    model, kept = build_detector(settings).eval(), list(map(trained.card.classes.index, classes))
    # Kernels only: a variance can be too large or too small for half precision.
    weights = {name: t.half() if t.ndim == 4 else t for name, t in trained.state_dict.items()}
    model.load_state_dict(
        {name: t[kept] if "class_preds" in name else t for name, t in weights.items()}
    )
    return model, replace(
        trained.card,
        classes=tuple(classes),
        optional=list(classes[len(FAMILIES) :]),
        kind_of={LARGE_VEHICLE: "vehicle"} if LARGE_VEHICLE in classes else {},
        img_scale=INPUT,
        thresholds=None,
        model=describe_model(settings),
    )


def labelled(folder: Path, split: str, classes: Sequence[str] = FAMILIES) -> list[Record]:
    """A split of one of prepare.py's datasets, with these classes. A kind is of the narrowest."""
    data = read_dataset(folder)
    broader = KINDS | {LARGE_VEHICLE: "vehicle"}
    if LARGE_VEHICLE in classes:
        broader |= dict.fromkeys([LARGE_VEHICLE, *(CLASSES[k] for k in LARGE_KINDS)], LARGE_VEHICLE)
    names = [broader.get(name, name) for name in data.classes]
    labels = np.array([classes.index(name) if name in classes else -1 for name in names])
    records = (r.relabelled(labels) for r in data.splits.get(split) or data.splits["test"])
    return [record.with_rows(record.objects.labels >= 0) for record in records]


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
