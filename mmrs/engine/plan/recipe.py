"""What a resumed run keeps of how it began, where today's defaults differ."""

from collections.abc import Mapping
from typing import Any

from mmengine import Config

from mmrs.settings import config_name, training_settings
from mmrs.settings.lineage import own_settings
from mmrs.settings.recording import differing, is_numeric

# Of the shipped recipes. A run that records none began under version 1.
RECIPE_VERSION = 2
_CHANGED_IN_VERSION_2 = (
    "default_hooks.param_scheduler.final_factor",
    "default_hooks.param_scheduler.least_warmup_steps",
    "default_hooks.param_scheduler.shape",
    "model.bbox_head.anchors",
    "model.init_cfg",
    "model.test_cfg.nms.iou_threshold",
    "optim_wrapper.clip_grad",
    "optim_wrapper.least_steps",
    "optim_wrapper.nominal_batch",
    "optim_wrapper.optimizer.lr",
    "optim_wrapper.optimizer.weight_decay",
    "optim_wrapper.ramp",
    "train_cfg.batch_norm",
    "train_cfg.ema.momentum",
)


def options_to_continue(cfg: Config, started: Mapping[str, Any]) -> dict[str, Any]:
    """The options by which a run goes on with the precision and recipe that it began with."""
    precision = {"speed.amp": started["settings"]["speed.amp"]} if cfg.speed.amp == "auto" else {}
    return precision | recipe_options(cfg, started)


def recipe_options(cfg: Config, started: Mapping[str, Any]) -> dict[str, Any]:
    """Return options that undo later changes to the shipped recipes, but not the user's own."""
    options: dict[str, Any] = {}
    if recipe_version(started) == RECIPE_VERSION or started.get("config") != config_name(cfg):
        return options
    then, now, own = started["settings"], training_settings(cfg), own_settings(cfg)
    for name in _CHANGED_IN_VERSION_2:
        earlier = _section(then, name)
        if (
            differing(earlier, _section(now, name))
            and not _section(own, name)
            and _is_inert(earlier)
        ):
            options |= earlier or {name: None}
    return options


def recipe_version(run: Mapping[str, Any]) -> int:
    return run.get("recipe_version", 1)


def began_in_fp32(cfg: Config, started: Mapping[str, Any]) -> bool:
    """Whether it did, under the setting that now asks a CPU for the best precision that it has."""
    is_same = cfg.speed.amp == started["settings"]["speed.amp"] and cfg.speed.amp in ("auto", True)
    precision = started["hardware"].get("precision", "float32")
    return is_same and cfg.device == "cpu" and precision == "float32"


def _section(settings: Mapping[str, Any], name: str) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if f"{key}.".startswith(f"{name}.")}


def _is_inert(settings: Mapping[str, Any]) -> bool:
    """A checkpoint's text could name code to be run, as a part's type does."""
    return all(is_numeric(value) or key.endswith(".shape") for key, value in settings.items())
