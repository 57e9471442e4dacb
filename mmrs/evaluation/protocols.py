"""What a protocol fixes: the detection cap and the size ranges."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from mmrs.errors import UserError

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALL_POINTS = np.linspace(0.0, 1.0, 101)
ANY_SIZE = (0.0, math.inf)


@dataclass(frozen=True)
class Protocol:
    """`max_dets` counts per image and class; a size is an area's root, in original pixels."""

    name: str
    max_dets: int
    sizes: Mapping[str, tuple[float, float]]


COCO = Protocol("coco", 100, {"APs": (0, 32), "APm": (32, 96), "APl": (96, math.inf)})
AITOD = Protocol(
    "aitod", 1500, {"APvt": (0, 8), "APt": (8, 16), "APs": (16, 32), "APm": (32, math.inf)}
)
PROTOCOL_NAMES = ("auto", COCO.name, AITOD.name)


def detection_cap(most_objects_in_an_image: int) -> int:
    """COCO's cap while the labels fit under it; else room for a false alarm beside every object."""
    if most_objects_in_an_image <= COCO.max_dets:
        return COCO.max_dets
    return 100 * math.ceil(2 * most_objects_in_an_image / 100)


def choose_protocol(name: str, most_objects_in_an_image: int) -> Protocol:
    """`auto` is COCO with a cap that fits the labels."""
    fitted = replace(COCO, name="auto", max_dets=detection_cap(most_objects_in_an_image))
    for protocol in (COCO, AITOD, fitted):
        if protocol.name == name:
            return protocol
    raise UserError(f"Unknown protocol {name!r}; choose one of {', '.join(PROTOCOL_NAMES)}.")
