"""Checkpoints of the official YOLOv5 and YOLOv7 code, under this package's layer names."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from mmrs.errors import UserError

_HEAD = "bbox_head.head_module.convs_pred"


def official_weights(content: Mapping[str, Any]) -> dict[str, Tensor] | None:
    """The renamed tensors of such a checkpoint or of its bare state dict. None for any other."""
    held = content.get("ema") or content.get("model") or content.get("state_dict") or content
    items = held.items() if isinstance(held, Mapping) else _tensors_in(held)
    weights = {
        match[1]: tensor
        for name, tensor in items
        if (match := re.fullmatch(r"(?:module\.)?model\.(\d+\..+)", str(name)))
        and isinstance(tensor, Tensor)
    }
    if not weights:
        return None
    if "77.m.0.weight" in weights and "76.conv.weight" in weights:
        weights, names = _with_implicit_layers(weights), _yolov7_tiny_names()
    elif "24.m.2.weight" in weights and "9.cv2.conv.weight" in weights and _is_v6(weights):
        names = _yolov5_names(levels=3)
    elif "33.m.3.weight" in weights and "11.cv2.conv.weight" in weights and _is_v6(weights):
        names = _yolov5_names(levels=4)
    else:
        raise UserError(
            "its layers are not those of YOLOv7-tiny, or of YOLOv5 from release 6.0 on, which are "
            "the official networks that have layers in common with ours"
        )
    return {new: t.detach() for old, t in weights.items() if (new := _renamed(old, names))}


def _tensors_in(module: Any) -> Iterator[tuple[str, Any]]:
    """The state dict of a module that was unpickled inert. A file may make its parts a cycle."""
    waiting, seen = [("", module)], set()
    while waiting:
        prefix, part = waiting.pop()
        state = getattr(part, "state", None)
        if id(part) in seen or not isinstance(state, dict):
            continue
        seen.add(id(part))
        for kind in ("_parameters", "_buffers", "_modules"):
            if isinstance(state.get(kind), dict):
                for name, value in state[kind].items():
                    yield f"{prefix}{name}", value
                    waiting.append((f"{prefix}{name}.", value))


def _is_v6(weights: Mapping[str, Tensor]) -> bool:
    """Earlier releases begin with a Focus block, and order their last stage otherwise."""
    return "0.conv.weight" in weights


def _renamed(name: str, names: Mapping[str, str]) -> str | None:
    parts = name.split(".")
    for length in range(len(parts) - 1, 0, -1):
        if (start := ".".join(parts[:length])) in names:
            rest = ".".join(parts[length:])
            return f"{names[start]}.{rest.replace('cv', 'conv')}"
    return None


def _yolov5_names(levels: int) -> dict[str, str]:
    """Official layers are numbered in the order in which they run."""
    last, steps = levels + 1, range(levels - 1)
    layers: list[tuple[str | None, bool]] = [("backbone.stem", False)]  # with whether it is a C3
    for stage in range(1, last + 1):
        layers += [(f"backbone.stage{stage}.0", False), (f"backbone.stage{stage}.1", True)]
    layers += [(f"backbone.stage{last}.2", False), (f"neck.reduce_layers.{levels - 1}", False)]
    for step in steps:
        block = f"neck.top_down_layers.{step}"
        layers += [(None, False)] * 2  # upsampling and concatenation
        is_finest = step == steps[-1]
        layers += [(block, True)] if is_finest else [(f"{block}.0", True), (f"{block}.1", False)]
    for step in steps:
        layers += [(f"neck.downsample_layers.{step}", False), (None, False)]
        layers += [(f"neck.bottom_up_layers.{step}", True)]

    names = {f"{len(layers)}.m": _HEAD}
    inside = {"cv1": "main_conv", "cv2": "short_conv", "cv3": "final_conv", "m": "blocks"}
    for number, (layer, is_c3) in enumerate(layers):
        if is_c3:
            names |= {f"{number}.{theirs}": f"{layer}.{ours}" for theirs, ours in inside.items()}
        elif layer:
            names[str(number)] = layer
    return names


def _yolov7_tiny_names() -> dict[str, str]:
    names = {
        0: "backbone.stem.0",
        1: "backbone.stem.1",
        29: "neck.reduce_layers.2.short_layer",
        30: "neck.reduce_layers.2.main_layers",
        35: "neck.reduce_layers.2.fuse_layers",
        37: "neck.reduce_layers.2.final_conv",
        38: "neck.upsample_layers.0.0",
        40: "neck.reduce_layers.1",
        48: "neck.upsample_layers.1.0",
        50: "neck.reduce_layers.0",
        58: "neck.downsample_layers.0",
        66: "neck.downsample_layers.1",
        **{74 + level: f"neck.out_layers.{level}" for level in range(3)},
    }
    elan_blocks = {
        2: "backbone.stage1.0",
        9: "backbone.stage2.1",
        16: "backbone.stage3.1",
        23: "backbone.stage4.1",
        42: "neck.top_down_layers.0",
        52: "neck.top_down_layers.1",
        60: "neck.bottom_up_layers.0",
        68: "neck.bottom_up_layers.1",
    }
    inside = {0: "short_conv", **{n + 1: f"main_convs.{n}" for n in range(3)}, 5: "final_conv"}
    for first, block in elan_blocks.items():
        names |= {first + offset: f"{block}.{layer}" for offset, layer in inside.items()}
    head = {
        f"77.{kind}.{level}": f"{_HEAD}.{level}.{place}"
        for place, kind in enumerate(("ia", "m", "im"))
        for level in range(3)
    }
    return {str(number): layer for number, layer in names.items()} | head


def _with_implicit_layers(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """A checkpoint for deployment has them folded into the head, which leaves them neutral."""
    neutral = {}
    for level in range(3):
        if (kernel := weights.get(f"77.m.{level}.weight")) is not None and kernel.ndim == 4:
            neutral[f"77.ia.{level}.implicit"] = torch.zeros(1, kernel.shape[1], 1, 1)
            neutral[f"77.im.{level}.implicit"] = torch.ones(1, kernel.shape[0], 1, 1)
    return neutral | weights
