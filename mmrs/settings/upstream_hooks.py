"""OpenMMLab's loops, hooks and schedulers, as the settings of ours that do their work."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from mmrs.errors import UserError
from mmrs.settings.unused import refuse_unknown

if TYPE_CHECKING:
    from mmengine import Config

_EMA = ("type", "ema_type", "momentum", "gamma", "update_buffers", "strict_load", "priority")
_OURS = {
    ("train_cfg", "EpochBasedTrainLoop"): "DetectionTrainLoop",
    ("val_cfg", "ValLoop"): "DetectionValLoop",
    ("test_cfg", "TestLoop"): "DetectionTestLoop",
    ("optim_wrapper", "OptimWrapper"): "SummingOptimWrapper",
}


def bare_type(part: Any) -> str:
    """A part's type, without its scope."""
    kind = part.get("type", "") if isinstance(part, Mapping) else ""
    return getattr(kind, "__name__", str(kind)).rpartition(".")[2]


def adopt_loops(cfg: "Config") -> None:
    if bare_type(cfg.get("train_cfg")) == "IterBasedTrainLoop":
        raise UserError("mmrs trains by epoch: set train_cfg.max_epochs")
    if bare_type(cfg.get("optim_wrapper")) == "AmpOptimWrapper":
        cfg.optim_wrapper.type, cfg.speed.amp = "OptimWrapper", cfg.optim_wrapper.pop("dtype", True)
        if cfg.optim_wrapper.get("loss_scale") == "dynamic":  # as ours is
            del cfg.optim_wrapper["loss_scale"]
    if cfg.get("visualizer"):  # upstream's configs inherit its type
        cfg.visualizer.setdefault("type", "Visualizer")
    for (section, theirs), ours in _OURS.items():
        if cfg.get(section) is not None and bare_type(cfg[section]) in (theirs, ""):
            cfg[section]["type"] = ours


def adopt_hooks(cfg: "Config", own: Mapping[str, Any]) -> None:
    """`own` are the flat settings that are not inherited."""

    def refuse_both(prefix: str, theirs: str) -> None:
        for key in (key for key in own if key.startswith(prefix) and own[key] is not None):
            raise UserError(f"{key} has no effect beside {theirs}: keep one of them")

    hooks, listed = cfg.default_hooks, cfg.get("custom_hooks") or []
    extra = [name for name in hooks if name != "checkpoint" and _is_adopted(hooks[name])]
    for hook in [*filter(_is_adopted, listed), *map(hooks.pop, extra)]:
        if bare_type(hook) == "EMAHook":
            refuse_both("train_cfg.ema.", "an EMAHook")
            cfg.train_cfg.ema = _as_ema(hook)
        else:
            hooks.checkpoint = hook
    if any(map(_is_adopted, listed)):
        cfg.custom_hooks = [hook for hook in listed if not _is_adopted(hook)]
    if bare_type(hooks.get("checkpoint")) == "CheckpointHook":
        hooks.checkpoint.type = "RunFilesHook"
    if not hooks.get("checkpoint"):
        raise UserError("default_hooks.checkpoint writes the run's results, and cannot be removed")
    if cfg.get("param_scheduler") and bare_type(hooks.get("param_scheduler")) in (
        "ScheduleHook",
        "ParamSchedulerHook",
        "",
    ):
        own = {key: value for key, value in own.items() if not key.endswith(".type")}
        refuse_both("default_hooks.param_scheduler.", "a param_scheduler list")
        hooks.param_scheduler = {"type": "ParamSchedulerHook"}
    elif cfg.get("param_scheduler"):
        raise UserError("param_scheduler has no effect beside default_hooks.param_scheduler")


def _is_adopted(hook: Any) -> bool:
    return bare_type(hook) in ("EMAHook", "CheckpointHook")


def _as_ema(hook: Mapping[str, Any]) -> dict[str, float]:
    """Return an EMAHook as `train_cfg.ema`. BatchNorm's statistics are recomputed either way."""
    refuse_unknown(hook, _EMA, "EMAHook")
    kind = bare_type({"type": hook.get("ema_type", "ExponentialMovingAverage")})
    if kind not in ("ExponentialMovingAverage", "ExpMomentumEMA"):
        raise UserError(f"mmrs keeps its own EMA, and not {kind}: set train_cfg.ema")
    ramp = hook.get("gamma", 2000) if kind == "ExpMomentumEMA" else 0
    return {"momentum": hook.get("momentum", 0.0002), "ramp_steps": ramp}
