"""Finding and loading configs, and deriving from each fact all that depends on it."""

import difflib
import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
        cfg.merge_from_dict(options)
    except Exception as error:  # A config is a program, and can raise anything.
        raise UserError(f"{path} does not load: {type(error).__name__}: {error}") from error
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
    settings = flatten(cfg.to_dict())
    for key in ("img_scale", "num_classes", "train_cfg.max_epochs", "train_dataloader.batch_size"):
        if not isinstance(settings.get(key), int) or settings[key] < 1:
            raise UserError(f"{key} must be one whole number above 0, not {settings.get(key)}")
    if cfg.img_scale % 32:
        below = max(cfg.img_scale // 32, 1) * 32
        raise UserError(f"the input size must be a multiple of 32, such as {below} or {below + 32}")
    if not 0 <= (settings.get("randomness.seed") or 0) < 2**32:
        raise UserError("the seed must be between 0 and 2**32 - 1")
    derive(cfg)
    cfg.setdefault("work_dir", str(Path("work_dirs", config_name(cfg))))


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
    if cfg.get("load_from") and not cfg.get("resume"):
        settings["weights"] = cfg.load_from
    return json.loads(json.dumps(settings, default=str))


def config_fingerprint(cfg: "Config") -> str:
    text = json.dumps(training_settings(cfg), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
