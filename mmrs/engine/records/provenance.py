"""The record of how a result was made."""

import platform
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mmcv
import mmdet
import mmengine
import mmyolo
import torch
from mmengine import Config
from mmengine.dist import get_world_size

import mmrs
from mmrs.datasets import LabelledData
from mmrs.datasets.manifest import are_same_data, identity_of
from mmrs.engine.plan.recipe import RECIPE_VERSION, recipe_version
from mmrs.errors import UserError
from mmrs.settings import config_fingerprint, config_name, training_settings
from mmrs.settings.recording import differing
from mmrs.settings.user_code import code_changes, user_code

# What a run may change when it resumes: to go on for longer, or to get past a crash.
_MAY_CHANGE = (
    "train_cfg.max_epochs",
    "train_dataloader.batch_size",
    "optim_wrapper.optimizer.lr",
    "speed.",
    "detections.",
    "model.test_cfg.",
    "ranks",
)


def describe_run(
    cfg: Config, data: LabelledData, device: torch.device, before_format_4: bool = False
) -> dict[str, Any]:
    """Describe a run by its config as it was loaded, before anything follows from the data."""
    return {
        "config": config_name(cfg),
        "config_fingerprint": config_fingerprint(cfg),
        "recipe_version": RECIPE_VERSION,
        "seed": cfg.randomness.seed,
        "epochs": cfg.train_cfg.max_epochs,
        "img_scale": cfg.img_scale,
        "batch_size": cfg.train_dataloader.batch_size,
        "data": {
            "name": data.name,
            **identity_of(data, before_format_4),
            "images": {split: len(records) for split, records in data.splits.items()},
            "roles": {role: list(splits) for role, splits in data.roles._asdict().items()},
        },
        "versions": {
            "python": platform.python_version(),
            **{
                m.__name__: str(m.__version__) for m in (mmrs, torch, mmengine, mmcv, mmdet, mmyolo)
            },
        },
        "hardware": {
            "device": device_name(device),
            "ranks": get_world_size(),
            "threads": torch.get_num_threads(),
        },
        "settings": training_settings(cfg),
        "user_code": user_code(cfg),
    }


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"CPU: {names[0] if names else platform.machine()}"


def changes_since(run: Mapping[str, Any], cfg: Config) -> list[str]:
    """Why a recorded run is not one of this config."""
    before, now = run["settings"], training_settings(cfg)
    changes = [f"{key} was {before.get(key)}, not {now.get(key)}" for key in differing(before, now)]
    changes = changes or code_changes(run, user_code(cfg))
    return changes or ([] if run["config_fingerprint"] else ["it was resumed with new settings"])


def continued(earlier: dict[str, Any], now: dict[str, Any], path: Path) -> dict[str, Any]:
    """The record of a resumed run. Refuses a checkpoint that belongs to another run."""
    before, after = ({**r["settings"], "ranks": r["hardware"]["ranks"]} for r in (earlier, now))
    changed = {
        key: f"{key} was {before.get(key)} and is now {after.get(key)}"
        for key in sorted(differing(before, after))
        if key != "weights"
    }
    if edits := code_changes(earlier, now["user_code"]):
        changed["user_code"] = edits[0]
    if not are_same_data(earlier["data"], now["data"]):
        changed = {"data": "the images or labels have changed", **changed}
    if refused := [text for key, text in changed.items() if not key.startswith(_MAY_CHANGE)]:
        raise UserError(
            f"{path} belongs to another run: {'; '.join(refused[:3])}. Resume with that run's "
            "settings, or start from its weights with --weights and another --work-dir."
        )
    changes = earlier.get("changes", []) + [
        f"after epoch {earlier['epoch']}, {text}" for text in changed.values()
    ]
    # No config gives the weights of a run that changed on the way.
    fingerprint = None if changes else earlier["config_fingerprint"]
    kept = {key: before[key] for key in ("weights",) if key in before}
    return {
        **now,
        "config_fingerprint": fingerprint,
        "recipe_version": recipe_version(earlier),
        "changes": changes,
        "settings": now["settings"] | kept,
    }
