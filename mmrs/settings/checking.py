"""Refusing a config whose facts are missing or out of range."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mmrs.errors import UserError
from mmrs.settings.deriving import adopt_repeated_facts
from mmrs.settings.lineage import flatten, own_settings
from mmrs.settings.unused import refuse_unused_settings
from mmrs.settings.upstream_hooks import adopt_hooks, adopt_loops
from mmrs.settings.upstream_models import adopt_model

if TYPE_CHECKING:
    from mmengine import Config

_REQUIRED = ("model", "data", "num_classes", "img_scale", "detections", "default_hooks")
# Each count's least value.
_COUNTS = {
    "img_scale": 1,
    "num_classes": 1,
    "train_cfg.max_epochs": 1,
    "detections.max_per_img": 1,
    **{f"{role}_dataloader.batch_size": 1 for role in ("train", "val", "test")},
    **{f"{role}_dataloader.num_workers": 0 for role in ("val", "test")},
}
_CHOICES = {
    "boxes": ("upright", "rotated"),
    "data.mode": ("auto", "resize", "crop"),
    "launcher": ("none", "pytorch", "slurm"),
    "optim_wrapper.ramp": ("yolov5", "yolov7", None),
    "speed.amp": ("auto", True, False, "float16", "bfloat16"),
    "speed.graph": ("auto", True, False),
    "speed.renderer": ("auto", "opencv", "torch"),
    "train_cfg.batch_norm": ("recomputed", "averaged", "frozen", None),
}


def check_config(cfg: "Config") -> None:
    """Refuse a bad config, fill in what it may leave out, and put upstream's forms into ours."""
    if missing := [key for key in _REQUIRED if key not in cfg]:
        raise UserError(
            f"{cfg.filename} does not set {', '.join(missing)}. Inherit a shipped config, as in "
            "_base_ = 'mmrs::mhldet/mhldet_simd.py'"
        )
    own = own_settings(cfg)
    adopt_model(cfg)
    adopt_loops(cfg)
    adopt_hooks(cfg, own)
    adopt_repeated_facts(cfg, own)
    if isinstance(cfg.img_scale, list | tuple) and len(set(cfg.img_scale)) == 1:
        cfg.img_scale = cfg.img_scale[0]
    if str(cfg.get("weights")).lower() == "none" or (
        "load_from" in own and cfg.load_from and "weights" not in own
    ):
        cfg.pop("weights", None)
    if cfg.get("boxes") == "rotated" and not can_rotate(cfg):
        head = cfg.model.bbox_head.get("type")
        raise UserError(
            f"this model's head, {head}, has only upright boxes. For rotated ones use MHLDet+ or "
            "SCM-YOLO+, such as mhldet_plus_simd."
        )
    _check_values(flatten(cfg.to_dict()))
    if not cfg.get("resume"):  # the runner asks, unless the run has begun and must keep them
        refuse_unused_settings(cfg)
    cfg.setdefault("work_dir", str(Path("work_dirs", config_name(cfg))))


def starting_weights(cfg: "Config") -> str | None:
    """`load_from` is mmengine's name for them."""
    return cfg.get("weights") or cfg.get("load_from")


def can_rotate(cfg: "Config") -> bool:
    return cfg.model.bbox_head.get("type") == "AnchorFreeHead"


def _check_values(settings: dict[str, Any]) -> None:
    def require(key: str, is_right: Callable[[Any], bool], expected: str) -> None:
        if key in settings and not is_right(settings[key]):
            raise UserError(f"{key} must be {expected}, not {settings[key]!r}")

    def at_least(least: float, kind: Any = int, besides: tuple = ()) -> Callable[[Any], bool]:
        return lambda value: value in besides or (isinstance(value, kind) and value >= least)

    for key, least in _COUNTS.items():
        require(key, at_least(least), f"a whole number of {least} or more")
    for key, choices in _CHOICES.items():
        require(key, choices.__contains__, f"{', '.join(map(str, choices[:-1]))} or {choices[-1]}")
    require("img_scale", lambda size: size % 32 == 0, "a multiple of 32")
    require("train_cfg.val_interval", at_least(1, besides=("auto",)), "auto, or 1 or more")
    require("train_dataloader.num_workers", at_least(0, besides=("auto",)), "auto, or 0 or more")
    require("speed.cache_gb", at_least(0, int | float, ("auto",)), "auto or a number")
    require("crop_zoom", at_least(1e-3, int | float, (None,)), "a positive number")
    require("repeats", at_least(1, int, (None,)), "a whole number from 1")
    for key in ("data.gsd", "data.image_gsd"):
        require(key, at_least(1e-6, int | float, (None,)), "a positive number of metres")
    require("detections.score_thr", lambda x: at_least(0, int | float)(x) and x < 1, "from 0 to 1")
    require("speed.gpu_cache_gb", at_least(0, int | float), "a number")
    require(
        "randomness.seed",
        lambda seed: seed is None or (at_least(0)(seed) and seed < 2**32),
        "from 0 to 2**32 - 1",
    )
    require("augmentation.scale", lambda value: np.shape(value) == (2,), "2 numbers")
    require("augmentation.hsv", lambda value: np.shape(value) == (3,), "3 numbers")


def config_name(cfg: "Config") -> str:
    return Path(cfg.filename).stem if cfg.filename else "run"
