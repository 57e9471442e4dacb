"""Finding and loading configs, and deriving from each fact all that depends on it."""

import difflib
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mmrs.errors import UserError
from mmrs.paths import CONFIG_ROOT

if TYPE_CHECKING:
    from mmengine import Config

# Settings that say where and how a run happens, but do not change the weights that it ends with.
_INCIDENTAL = (
    "work_dir", "resume", "load_from", "launcher", "device", "env_cfg", "experiment_name",
    "data.root", "data.format", "num_classes", "model.bbox_head.num_classes",
    "model.bbox_head.head_module.num_classes",
    "train_dataloader.num_workers", "train_cfg.val_interval", "val_dataloader", "test_dataloader",
    "speed.cache_gb", "speed.gpu_cache_gb",
    "default_hooks.logger", "log_level", "log_processor", "visualizer", "vis_backends",
)  # fmt: skip
# What the runner reads, though no shipped config need set it.
_OPTIONAL = (
    "work_dir", "resume", "weights", "load_from", "launcher", "experiment_name", "log_level",
    "augmentation", "custom_hooks", "visualizer", "auto_scale_lr", "sync_bn",
    "find_unused_parameters",
)  # fmt: skip
_SPEED = (
    "amp",
    "channels_last",
    "fused_optimizer",
    "compile",
    "cache_gb",
    "gpu_cache_gb",
    "renderer",
)
# Each count's least value.
_COUNTS = {
    "img_scale": 1,
    "num_classes": 1,
    "train_cfg.max_epochs": 1,
    "detections.max_per_img": 1,
    **{f"{role}_dataloader.batch_size": 1 for role in ("train", "val", "test")},
    **{f"{role}_dataloader.num_workers": 0 for role in ("train", "val", "test")},
}


def shipped_configs() -> dict[str, Path]:
    paths = sorted(CONFIG_ROOT.rglob("*.py"))
    return {p.stem: p for p in paths if "_base_" not in p.relative_to(CONFIG_ROOT).parts}


def find_config(name: str | Path) -> Path:
    if Path(name).is_file():
        return Path(name)
    shipped = shipped_configs()
    if str(name) in shipped:
        return shipped[str(name)]
    similar = difflib.get_close_matches(Path(name).stem, shipped, n=5, cutoff=0.4)
    raise UserError(
        f"{name} is neither a config file nor the name of a shipped one, such as "
        + ", ".join(similar or ["mhldet_simd", "scm_yolo_aitod"])
    )


def run_options(
    data: str | Path | None = None,
    epochs: int | None = None,
    imgsz: int | None = None,
    batch: int | None = None,
    seed: int | None = None,
    work_dir: str | Path | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """The config settings behind the common command-line flags."""
    options = {
        "data.root": data and str(data),
        "data.format": data and "auto",
        "train_cfg.max_epochs": epochs,
        "img_scale": imgsz,
        "train_dataloader.batch_size": batch,
        "randomness.seed": seed,
        "work_dir": work_dir and str(work_dir),
        "device": device,
    }
    return {key: value for key, value in options.items() if value is not None}


def load_config(name: str | Path, options: Mapping[str, Any] | None = None) -> "Config":
    """Load a config by path or stem, and apply dotted `options` as `--cfg-options` does."""
    from mmengine import Config

    path, options = find_config(name), dict(options or {})
    try:
        cfg = Config.fromfile(path)
        unknown = {key.split(".")[0] for key in options} - {*cfg, *_OPTIONAL}
        cfg.merge_from_dict(options)
    except Exception as error:  # A config is a program, and can raise anything.
        raise UserError(f"{path} does not load: {type(error).__name__}: {error}") from error
    if unknown:
        raise UserError(f"the config has no setting {min(unknown)!r}: give a setting's whole path")
    complete(cfg)
    for key, (fact, value) in _derived(cfg).items():
        if options.get(key, value) != value:
            raise UserError(f"{key} follows from {fact}: set that instead")
    return cfg


def complete(cfg: "Config") -> None:
    """Check the config's facts, and write into it what follows from them."""
    missing = [key for key in ("model", "data", "num_classes", "img_scale") if key not in cfg]
    if missing:
        raise UserError(
            f"{cfg.filename} does not set {', '.join(missing)}. Inherit a shipped config, as in "
            "_base_ = 'mmrs::mhldet/mhldet_simd.py'"
        )
    if isinstance(cfg.img_scale, list | tuple) and len(set(cfg.img_scale)) == 1:
        cfg.img_scale = cfg.img_scale[0]
    _check_values(flatten(cfg.to_dict()))
    derive(cfg)
    cfg.setdefault("work_dir", str(Path("work_dirs", config_name(cfg))))


def _check_values(settings: dict[str, Any]) -> None:
    def require(key: str, is_right: Callable[[Any], bool], expected: str) -> None:
        if key in settings and not is_right(settings[key]):
            raise UserError(f"{key} must be {expected}, not {settings[key]!r}")

    def at_least(least: int, kind: Any = int, besides: tuple = ()) -> Callable[[Any], bool]:
        return lambda value: value in besides or (isinstance(value, kind) and value >= least)

    for key, least in _COUNTS.items():
        require(key, at_least(least), f"a whole number of {least} or more")
    require("img_scale", lambda size: size % 32 == 0, "a multiple of 32")
    require("train_cfg.val_interval", at_least(1, besides=("auto",)), "auto, or 1 or more")
    require("speed.cache_gb", at_least(0, int | float, ("auto",)), "auto or a number")
    require("speed.gpu_cache_gb", at_least(0, int | float), "a number")
    require(
        "randomness.seed",
        lambda seed: seed is None or (at_least(0)(seed) and seed < 2**32),
        "from 0 to 2**32 - 1",
    )
    require("augmentation.scale", lambda value: np.shape(value) == (2,), "2 numbers")
    require("augmentation.hsv", lambda value: np.shape(value) == (3,), "3 numbers")
    for key in settings:
        if key.startswith("speed.") and key.removeprefix("speed.") not in _SPEED:
            raise UserError(f"there is no {key}; speed has {', '.join(_SPEED)}")


def derive(cfg: "Config") -> None:
    cfg.merge_from_dict({key: value for key, (_, value) in _derived(cfg).items()})


def _derived(cfg: "Config") -> dict[str, tuple[str, Any]]:
    """Each derived setting, with the name of its fact and its value."""
    head = "model.bbox_head" + (".head_module" if "head_module" in cfg.model.bbox_head else "")
    derived = {f"{head}.num_classes": ("num_classes", cfg.num_classes)}
    for key, value in cfg.detections.items():
        derived[f"model.test_cfg.{key}"] = (f"detections.{key}", value)
    if "mosaic_until" in cfg.model.bbox_head:
        until = (cfg.get("augmentation") or {}).get("mosaic_until", 1.0)
        derived["model.bbox_head.mosaic_until"] = ("augmentation.mosaic_until", until)
    return derived


def config_name(cfg: "Config") -> str:
    return Path(cfg.filename).stem if cfg.filename else "run"


def flatten(settings: Mapping[str, Any]) -> dict[str, Any]:
    def walk(node: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in node.items():
            if isinstance(value, Mapping):
                yield from walk(value, f"{prefix}{key}.")
            else:
                yield f"{prefix}{key}", value

    return dict(walk(settings, ""))


def training_settings(cfg: "Config") -> dict[str, Any]:
    """The settings that decide a run's result, as flat JSON data."""
    incidental = tuple(f"{key}." for key in _INCIDENTAL)
    settings = {
        k: v for k, v in flatten(cfg.to_dict()).items() if not f"{k}.".startswith(incidental)
    }
    if cfg.get("load_from"):
        settings["weights"] = cfg.load_from
    return json.loads(json.dumps(settings, default=str))


def config_fingerprint(cfg: "Config") -> str:
    text = json.dumps(training_settings(cfg), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
