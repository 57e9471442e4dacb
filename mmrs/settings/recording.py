"""A config as a run records it, and as two runs are compared."""

import hashlib
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from mmrs.settings.deriving import model_settings
from mmrs.settings.lineage import flatten

if TYPE_CHECKING:
    from mmengine import Config

# Settings that say where and how a run happens, but do not change the weights that it ends with.
_INCIDENTAL = (
    "work_dir", "resume", "load_from", "launcher", "device", "env_cfg", "experiment_name",
    "options", "data.root", "data.format", "num_classes", "model.bbox_head.num_classes",
    "model.bbox_head.head_module.num_classes",
    "train_dataloader.num_workers", "train_cfg.val_interval", "val_dataloader", "test_dataloader",
    "speed.cache_gb", "speed.gpu_cache_gb", "speed.graph",
    "default_hooks.checkpoint.interval", "default_hooks.checkpoint.max_keep_ckpts",
    "default_hooks.logger", "log_level", "log_processor", "visualizer", "vis_backends",
)  # fmt: skip


def training_settings(cfg: "Config") -> dict[str, Any]:
    """The settings that decide a run's result, as flat JSON data."""
    incidental = tuple(f"{key}." for key in _INCIDENTAL)
    whole = flatten({**cfg.to_dict(), "model": model_settings(cfg)})
    settings = {k: v for k, v in whole.items() if not f"{k}.".startswith(incidental)}
    if cfg.get("load_from"):
        settings["weights"] = cfg.load_from
    return json.loads(json.dumps(settings, default=str))


def config_fingerprint(cfg: "Config") -> str:
    text = json.dumps(training_settings(cfg), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def differing(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """The keys of two runs' settings that differ. One that is None counts as absent."""
    return [key for key in {**before, **after} if before.get(key) != after.get(key)]


def is_numeric(value: Any) -> bool:
    """Whether a setting holds no text, and so is safe to take from a checkpoint."""
    if isinstance(value, list | tuple):
        return all(map(is_numeric, value))
    return value is None or isinstance(value, int | float)
