"""What a protocol fixes: the detection cap, the size ranges and the rule of matching."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from mmrs.errors import UserError

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALL_POINTS = np.linspace(0.0, 1.0, 101)
_VOC_RECALL_POINTS = np.arange(0.0, 1.1, 0.1)  # as the devkit has them: the fourth is above 0.3
ANY_SIZE = (0.0, math.inf)


@dataclass(frozen=True)
class Protocol:
    """`max_dets` counts per image and class; a size is an area's root, in original pixels."""

    name: str
    max_dets: int | None
    sizes: Mapping[str, tuple[float, float]]
    # A detection has no second choice, must exceed the IoU, and is ignored on a difficult object.
    is_voc: bool = False

    @property
    def recall_points(self) -> np.ndarray:
        return _VOC_RECALL_POINTS if self.is_voc else RECALL_POINTS


_COCO_CAP = 100
COCO = Protocol("coco", _COCO_CAP, {"APs": (0, 32), "APm": (32, 96), "APl": (96, math.inf)})
AITOD = Protocol(
    "aitod", 1500, {"APvt": (0, 8), "APt": (8, 16), "APs": (16, 32), "APm": (32, math.inf)}
)
DOTA = Protocol("dota", None, {}, is_voc=True)
PROTOCOL_NAMES = ("auto", COCO.name, AITOD.name, DOTA.name)


def detection_cap(most_objects_in_an_image: int) -> int:
    """COCO's cap while the labels fit under it; else room for a false alarm beside every object."""
    if most_objects_in_an_image <= _COCO_CAP:
        return _COCO_CAP
    return 100 * math.ceil(2 * most_objects_in_an_image / 100)


def choose_protocol(name: str, most_objects_in_an_image: int) -> Protocol:
    """`auto` is COCO with a cap that fits the labels."""
    fitted = replace(COCO, name="auto", max_dets=detection_cap(most_objects_in_an_image))
    for protocol in (COCO, AITOD, DOTA, fitted):
        if protocol.name == name:
            return protocol
    raise UserError(f"Unknown protocol {name!r}; choose one of {', '.join(PROTOCOL_NAMES)}.")
