"""From a command's options to its config, with what a run's checkpoints add to them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine import Config

from mmrs.engine.work_folder import checkpoint_to_resume
from mmrs.models.checkpoints import plain, read_checkpoint, read_weights
from mmrs.settings import load_config, shipped_configs

# What the flags could set in a run of format 1, which recorded its settings and not its options.
_FLAGGED = ("train_cfg.max_epochs", "train_dataloader.batch_size", "img_scale", "randomness.seed")


def training_config(name: str | Path, options: Mapping[str, Any]) -> Config:
    """A resumed run keeps the options that it began with, and fine-tuning keeps the input size."""
    cfg = load_config(name, options)
    if path := checkpoint_to_resume(Path(cfg.work_dir), cfg.get("resume")):
        options = {**_started_with(plain(read_checkpoint(path).run)), **options}
    elif cfg.get("weights") and "data.root" in options and _is_shipped(cfg):
        # A shipped config's input size is that of its own dataset.
        start = read_weights(cfg.weights)[1]
        options = {"img_scale": start.img_scale, **options} if start else options
    cfg = load_config(name, options)
    if root := options.get("data.root"):
        paths = [os.path.abspath(each) for each in ([root] if isinstance(root, str) else root)]
        options = {**options, "data.root": paths[0] if isinstance(root, str) else paths}
    cfg.options = [(key, plain(value)) for key, value in _repeatable(options).items()]
    return cfg


def _is_shipped(cfg: Config) -> bool:
    return Path(cfg.filename).resolve() in {path.resolve() for path in shipped_configs().values()}


def _started_with(run: Mapping[str, Any]) -> dict[str, Any]:
    if "options" in run:
        return _repeatable(run["options"])
    settings = run.get("settings", {})
    return _repeatable(
        {k: v for k, v in settings.items() if k in _FLAGGED or k.startswith("data.")}
    )


def _repeatable(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are safe to take from a checkpoint. Other text could name code to be run."""

    def is_number(value: Any) -> bool:
        if isinstance(value, list | tuple):
            return all(map(is_number, value))
        return value is None or isinstance(value, int | float)

    return {
        key: value
        for key, value in options.items()
        if key != "resume" and (key.startswith(("data.", "speed.")) or is_number(value))
    }
