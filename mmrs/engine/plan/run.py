"""From a command's options to its config, with what a run's checkpoints add to them."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine import Config

from mmrs.datasets import LabelledData
from mmrs.datasets.rotation import are_rotated
from mmrs.devices import choose_device
from mmrs.engine.plan.budget import CPU, GPU, plan_length, plan_scale
from mmrs.engine.plan.card import follow_data
from mmrs.engine.plan.data import ABOUT_PIXELS, read_data
from mmrs.engine.plan.memory import largest_batch
from mmrs.engine.records.work_folder import checkpoint_to_resume
from mmrs.engine.runner import Runner
from mmrs.errors import UserError
from mmrs.loading.sources import TrainingViews
from mmrs.models import zoo
from mmrs.models.checkpoints import images_behind, load_model, plain, read_checkpoint, read_weights
from mmrs.settings import load_config, model_settings, shipped_configs, starting_weights
from mmrs.settings.checking import can_rotate
from mmrs.settings.lineage import flatten, mark_derived
from mmrs.settings.recording import is_numeric

OWN_DATA = "own_data"
# What the flags could set in a run of format 1, which recorded its settings and not its options.
_FLAGGED = ("train_cfg.max_epochs", "train_dataloader.batch_size", "img_scale", "randomness.seed")


def train_with(name: str | Path | None, options: Mapping[str, Any]) -> Runner:
    """Train a config. With none, fine-tune the starter by a plan that follows from the data."""
    cfg, data, options = _training_config(name, dict(options))
    if root := options.get("data.root"):
        options["data.root"] = _absolute(root)
    cfg.options = [(key, plain(value)) for key, value in _repeatable(options).items()]
    runner = Runner.from_cfg(cfg, data)
    batch, views = cfg.train_dataloader.batch_size, len(runner.loaders.views)
    runner.logger.info(
        f"Length: {cfg.train_cfg.max_epochs} epochs of {views:,} samples, at batch {batch}"
    )
    for source, samples in runner.loaders.views.samples_by_source.items():
        runner.logger.info(f"Of an epoch's samples, {source} gives {samples:,}")
    runner.train()
    return runner


def _training_config(
    name: str | Path | None, options: dict[str, Any]
) -> tuple[Config, LabelledData | None, dict[str, Any]]:
    """A resumed run keeps the options that it began with, and fine-tuning keeps the input size."""
    if name is None and "work_dir" not in options:
        options["work_dir"] = str(_work_dir_for(options))
    cfg = load_config(name or OWN_DATA, options)
    if path := checkpoint_to_resume(Path(cfg.work_dir), cfg.get("resume")):
        run = plain(read_checkpoint(path).run)
        options = _started_with(run) | options
        return load_config(name or _own_config(run), options), None, options

    weights = starting_weights(cfg)
    start = read_weights(weights)[1] if weights else None
    is_inherited = start is not None and not start.about  # the starter suits any scale
    if start and is_inherited and "data.root" in options and _is_shipped(cfg):
        # A shipped config's input size is that of its own dataset.
        options = {"img_scale": start.img_scale} | options
    if name is not None:
        return load_config(name, options), None, options

    if "data.root" not in options:
        raise UserError("give the dataset with --data, or a config")
    name = OWN_DATA
    if weights and is_inherited:
        name, options = _config_to_fine_tune(plain(read_checkpoint(weights).run), options)
    data = read_data(load_config(name, options), images_behind(weights))
    device = choose_device(cfg.device)
    budget = CPU if device.type == "cpu" else GPU
    if "boxes" not in options and can_rotate(load_config(name)) and are_rotated(data):
        options["boxes"] = "rotated"
    if not is_inherited:
        options = plan_scale(data, budget, options) | options
    cfg = load_config(name, options)
    views = TrainingViews(data, cfg.img_scale, follow_data(cfg, data, start).zooms)
    if device.type == "cuda":
        model = model_settings(cfg, len(data.classes))
        fitting = largest_batch(model, cfg.img_scale, bool(cfg.speed.amp), device)
        budget = budget._replace(batch=min(budget.batch, fitting))
    options = plan_length(views, budget, options) | options
    return load_config(name, options), data, options


def testing_config(name: str | None, checkpoint: str, options: Mapping[str, Any]) -> Config:
    """With no config, the network is the one that the checkpoint describes."""
    is_starter = zoo.located(checkpoint) == zoo.FILE
    folder = Path("work_dirs", zoo.NAME) if is_starter else Path(checkpoint).parent
    options = {"work_dir": str(folder), **options}
    if name is not None:
        return load_config(name, options)
    _, card = load_model(checkpoint)  # which builds only what is safe to
    began = {} if is_starter else _started_with(plain(read_checkpoint(checkpoint).run))
    root = options.get("data.root")
    if root is None or began.get("data.root") == _absolute(root):
        # The run's own data is read as the run read it. The card has the rest.
        from_card = [f"data.{key}" for key in ABOUT_PIXELS if key != "image_gsd"]
        options = {
            k: v for k, v in began.items() if k.startswith("data.") and k not in from_card
        } | options
    if "data.root" not in options:
        raise UserError("give the dataset with --data")
    cfg = load_config(
        OWN_DATA, {key: value for key, value in options.items() if not key.startswith("model.")}
    )
    cfg.model = card.model
    mark_derived(cfg, flatten({"model": card.model}))
    cfg.detections = {key: card.test_cfg[key] for key in cfg.detections}
    cfg.merge_from_dict(options)
    return cfg


def _work_dir_for(options: Mapping[str, Any]) -> Path:
    if isinstance(options.get("resume"), str):
        return Path(options["resume"]).parent
    if not (root := options.get("data.root")):
        raise UserError("give the dataset with --data, or a config")
    paths = [Path(os.path.abspath(each)) for each in ([root] if isinstance(root, str) else root)]
    return Path(
        "work_dirs", "+".join((path.parent if path.is_file() else path).name for path in paths)
    )


def _own_config(run: Mapping[str, Any]) -> str:
    name = run.get("config")
    if name not in shipped_configs():
        raise UserError(f"that model was trained with a config of its own, {name}: give it too")
    return str(name)


def _config_to_fine_tune(
    run: Mapping[str, Any], options: dict[str, Any]
) -> tuple[str, dict[str, Any]]:
    """A run's config gives the network and recipe. How it read its data suits only that data."""
    name = _own_config(run)
    if name in zoo.CONFIGS:  # whose scales and teacher are for making a starter
        return OWN_DATA, options
    own_root = _started_with(run).get("data.root", load_config(name).data.root)
    if _absolute(options["data.root"]) == _absolute(own_root):
        return name, options
    return name, {"data.mode": "auto", "data.roles": None, "data.split": None} | options


def _absolute(root: str | Sequence[str]) -> str | list[str]:
    return os.path.abspath(root) if isinstance(root, str) else [os.path.abspath(r) for r in root]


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
    return {
        key: value
        for key, value in options.items()
        if key != "resume" and (key.startswith(("data.", "speed.", "boxes")) or is_numeric(value))
    }
