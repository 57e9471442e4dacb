"""Each fact is set in one place. The model's settings that repeat it are derived here."""

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from mmrs.errors import UserError
from mmrs.settings.lineage import (
    flatten,
    is_standalone,
    mark_derived,
    own_settings,
    stated_settings,
)
from mmrs.settings.upstream_models import mappings_in

if TYPE_CHECKING:
    from mmengine import Config

_COCO_CLASSES = 80  # which every stock config has, and so says nothing of the user's data
_REPEATS = {
    "model.test_cfg.score_thr": "detections.score_thr",
    "model.test_cfg.max_per_img": "detections.max_per_img",
    "model.bbox_head.num_classes": "num_classes",
    "model.bbox_head.head_module.num_classes": "num_classes",
}


def model_settings(cfg: "Config", classes: int | None = None, channels: int = 3) -> Any:
    """The config's `model`, ready to build, for its own or another number of classes and bands."""
    model, classes = copy.deepcopy(cfg.model), classes or cfg.num_classes
    head = model.bbox_head
    head.get("head_module", head)["num_classes"] = classes
    for part in mappings_in([head, model.get("train_cfg")]):
        if "num_classes" in part:
            part["num_classes"] = classes
    model.test_cfg = {**(model.get("test_cfg") or {}), **cfg.detections}
    if cfg.get("boxes") == "rotated" and "box_coder" not in head:
        head.box_coder = {"type": "RotatedBoxCoder"}
    # A recipe cannot set these in the model, since mmengine forbids two bases to share a key.
    head.update(cfg.get("loss_weights") or {})
    if "mosaic_until" in head:
        head.mosaic_until = (cfg.get("augmentation") or {}).get("mosaic_until", 1.0)
    if channels != 3:
        model.input_channels = channels
    return model


def derive_in_place(cfg: "Config") -> None:
    before = flatten({"model": cfg.model})
    cfg.model = model_settings(cfg)
    after = flatten({"model": cfg.model})
    mark_derived(cfg, {key: value for key, value in after.items() if before.get(key) != value})


def adopt_repeated_facts(cfg: "Config", own: Mapping[str, Any]) -> None:
    """Where a model repeats a fact, its value becomes the fact, unless both were set."""
    stated, flat = stated_settings(cfg), flatten(cfg.to_dict())
    for key, fact in _REPEATS.items():
        value = stated.get(key, flat[fact])
        if value != flat[fact] and (fact, value) != ("num_classes", _COCO_CLASSES):
            if fact in own or is_standalone(cfg):
                raise UserError(
                    f"{key} and {fact} are the same setting, but their values differ: "
                    f"keep only {fact}"
                )
            cfg.merge_from_dict({fact: value})
    for name in cfg.detections:
        (cfg.model.get("test_cfg") or {}).pop(name, None)
    for name in cfg.get("loss_weights") or {}:
        if (key := f"model.bbox_head.{name}") in stated and stated[key] != cfg.loss_weights[name]:
            raise UserError(f"{key} follows from the recipe's loss_weights.{name}: set that")
    until = flat.get("augmentation.mosaic_until", 1.0)
    if stated.get("model.bbox_head.mosaic_until") not in (None, until):
        raise UserError("the head's mosaic_until follows from augmentation.mosaic_until: set that")


def check_class_count(cfg: "Config", count: int) -> None:
    """Labels decide the classes, so any other number that a user wrote would have no effect."""
    if (stated := own_settings(cfg).get("num_classes", count)) not in (count, _COCO_CLASSES):
        raise UserError(
            f"num_classes is {stated}, but the data has {count} classes. The number follows from "
            "the labels: remove the setting, or change the classes with --rename."
        )
