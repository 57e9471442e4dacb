"""Each fact is set in one place. The model's settings that repeat it are derived here."""

import copy
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mmengine import Config


def model_settings(cfg: "Config", classes: int | None = None, channels: int = 3) -> Any:
    """The config's `model`, ready to build, for its own or another number of classes and bands."""
    model = copy.deepcopy(cfg.model)
    for key, (_, value) in derived_settings(cfg, classes).items():
        *parents, name = key.split(".")[1:]
        node = model
        for parent in parents:
            node[parent] = node.get(parent) or {}
            node = node[parent]
        node[name] = value
    if channels != 3:
        model.input_channels = channels
    return model


def derived_settings(cfg: "Config", classes: int | None = None) -> dict[str, tuple[str, Any]]:
    """Each derived setting, with the name of its fact and its value."""
    head = "model.bbox_head" + (".head_module" if "head_module" in cfg.model.bbox_head else "")
    derived = {f"{head}.num_classes": ("num_classes", classes or cfg.num_classes)}
    for key, value in cfg.detections.items():
        derived[f"model.test_cfg.{key}"] = (f"detections.{key}", value)
    if cfg.get("boxes") == "rotated" and "box_coder" not in cfg.model.bbox_head:
        derived["model.bbox_head.box_coder"] = ("boxes", {"type": "RotatedBoxCoder"})
    if "mosaic_until" in cfg.model.bbox_head:
        until = (cfg.get("augmentation") or {}).get("mosaic_until", 1.0)
        derived["model.bbox_head.mosaic_until"] = ("augmentation.mosaic_until", until)
    return derived
