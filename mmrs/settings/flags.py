"""The one map from the flags of `train` and `test`, or their keywords, to a config's settings."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

_OF_DATA = (
    "format", "class_field", "rename", "skip_missing", "lists", "layers", "all_dates", "reviewed",
    "mode", "gsd", "image_gsd", "bands", "range", "point_size",
)  # fmt: skip
_SETTINGS = {
    **{flag: flag for flag in ("work_dir", "device", "launcher", "weights", "resume", "boxes")},
    **{flag: f"data.{flag}" for flag in _OF_DATA},
    "epochs": "train_cfg.max_epochs",
    "imgsz": "img_scale",
    "batch": "train_dataloader.batch_size",
    "seed": "randomness.seed",
    "amp": "speed.amp",
    "test_batch": "test_dataloader.batch_size",
    "protocol": "test_evaluator.protocol",
    "tta": "test_cfg.tta",
    "classes": "test_cfg.classes",
}


def run_options(
    data: str | Path | Sequence[str | Path] | None = None,
    *,
    cfg_options: Mapping[str, Any] | None = None,
    **flags: Any,
) -> dict[str, Any]:
    """Return the settings behind some flags. None, or a switch that is off, gives none."""
    options: dict[str, Any] = {}
    if data:
        roots = [str(root) for root in ([data] if isinstance(data, str | Path) else data)]
        options = {"data.root": roots[0] if len(roots) == 1 else roots, "data.format": "auto"}
    for flag, value in flags.items():
        if value is not None and (value is not False or flag == "amp"):
            options[_SETTINGS[flag]] = value
    options |= cfg_options or {}
    return {key: str(v) if isinstance(v, Path) else v for key, v in options.items()}
