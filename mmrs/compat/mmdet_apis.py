"""mmdet's ways to open a model, for checkpoints of ours.

Upstream builds a model from the config alone, and loads what weights fit. Ours take their classes,
bands and scale from the checkpoint.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

# Given a config, a checkpoint and a device: a model with its `cfg`, or None for one of upstream's.
Opener = Callable[[Any, Any, str], Any]


def patch_init_detector(module: Any, open_ours: Opener) -> None:
    upstream = module.init_detector

    @wraps(upstream)
    def init_detector(
        config: Any,
        checkpoint: Any = None,
        palette: str = "none",
        device: str | None = None,
        cfg_options: dict | None = None,
    ) -> Any:
        if not isinstance(config, module.Config):
            config = module.Config.fromfile(config)
        if cfg_options:
            config.merge_from_dict(cfg_options)
        if (model := open_ours(config, checkpoint, device or "auto")) is None:
            return upstream(config, checkpoint, palette, device or "cuda:0", cfg_options)
        return _with_palette(model, palette)

    module.init_detector = init_detector


def patch_inferencer(module: Any, open_ours: Opener) -> None:
    upstream = module.DetInferencer._init_model

    def _init_model(self: Any, cfg: Any, weights: Any, device: str = "cpu") -> Any:
        if (model := open_ours(cfg or None, weights, device)) is None:
            return upstream(self, cfg, weights, device)
        for name, section in model.cfg.items():  # the inferencer goes on to read its own copy
            cfg[name] = section
        return _with_palette(model, self.palette)

    module.DetInferencer._init_model = _init_model


def export_again(apis: Any) -> None:
    """Replace `init_detector` in `mmdet.apis` too, for a program that imported mmdet first."""
    apis.init_detector = apis.inference.init_detector


def _with_palette(model: Any, palette: str) -> Any:
    if palette != "none":
        model.dataset_meta["palette"] = palette
    return model
