"""Refusing a setting that nothing would read.

A section that becomes a constructor's arguments is checked by that constructor, and a model's
`train_cfg` and `test_cfg` by `mmrs.models.dry_run`. The rest is here.
"""

import inspect
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmrs.errors import UserError
from mmrs.settings.lineage import flatten, is_standalone, own_settings, variables_in_use

if TYPE_CHECKING:
    from mmengine import Config

TOP_LEVEL = (
    "activation_checkpointing", "augmentation", "auto_scale_lr", "boxes", "crop_zoom",
    "custom_hooks", "custom_imports", "data", "default_hooks", "default_scope", "detections",
    "device", "env_cfg", "experiment_name", "find_unused_parameters", "img_scale", "launcher",
    "load_from", "log_level", "log_processor", "loss_weights", "model", "num_classes",
    "optim_wrapper", "param_scheduler", "randomness", "repeats", "resume", "runner_type", "speed",
    "sync_bn", "test_cfg", "test_dataloader", "test_evaluator", "train_cfg", "train_dataloader",
    "val_cfg", "val_dataloader", "val_evaluator", "visualizer", "weights", "work_dir",
)  # fmt: skip

# Names that OpenMMLab's and Ultralytics' users reach for, with ours.
_EQUIVALENTS = {
    name: ours
    for ours, names in {
        "visualizer.vis_backends": ("vis_backends",),
        "train_cfg.max_epochs": ("max_epochs", "epochs"),
        "train_cfg.val_interval": ("val_interval",),
        "train_dataloader.batch_size": ("train_batch_size_per_gpu", "batch_size", "batch"),
        "train_dataloader.num_workers": ("train_num_workers", "num_workers"),
        "optim_wrapper.optimizer": ("optimizer",),
        "optim_wrapper.optimizer.lr": ("base_lr", "lr"),
        "optim_wrapper.optimizer.weight_decay": ("weight_decay",),
        "randomness.seed": ("seed",),
        "augmentation.pipeline": ("train_pipeline",),
        "augmentation.late_pipeline": ("train_pipeline_stage2",),
        "img_scale": ("test_pipeline", "imgsz"),
        "data.root": ("data_root",),
        "data.format": ("dataset_type",),
        "data.rename": ("metainfo", "classes", "class_name"),
        "model.data_preprocessor": ("data_preprocessor",),
        "model.test_cfg": ("model_test_cfg",),
        "model.bbox_head.anchors": ("anchors",),
        "default_hooks.checkpoint.max_keep_ckpts": ("max_keep_ckpts",),
        "find_unused_parameters": ("model_wrapper_cfg",),
        "speed.compile": ("compile",),
        "test_cfg.tta": ("tta_model", "tta_pipeline"),
    }.items()
    for name in names
}
_SECTIONS = {
    "detections": ("score_thr", "max_per_img"),
    "loss_weights": ("box_weight", "cls_weight", "obj_weight"),
    "speed": (
        "amp", "channels_last", "fused_optimizer", "graph", "compile", "cache_gb",
        "gpu_cache_gb", "renderer",
    ),
    "env_cfg": ("cudnn_benchmark", "mp_cfg", "dist_cfg", "resource_limit"),
    "auto_scale_lr": ("enable", "base_batch_size"),
    "val_cfg": ("type", "tta"),
    "test_cfg": ("type", "tta", "classes", "rename"),
}  # fmt: skip

Flat = Mapping[str, Any]
_SCHEDULE, _NMS = "default_hooks.param_scheduler.", "model.test_cfg.nms."


def _boxes_are(kind: str) -> Callable[[Flat], bool]:
    return lambda flat: flat.get("boxes") == kind


def _mixes(flat: Flat) -> bool:
    return any(flat.get(f"augmentation.{key}") for key in ("mosaic", "mixup", "late_pipeline"))


# Settings that others leave unused: their names, when, and what to say.
_UNUSED: tuple[tuple[tuple[str, ...], Callable[[Flat], Any], str], ...] = (
    (
        (f"{_NMS}iou_threshold",),
        _boxes_are("rotated"),
        "on rotated boxes: set rotated_iou_threshold",
    ),
    ((f"{_NMS}rotated_iou_threshold",), _boxes_are("upright"), "on upright boxes"),
    (
        ("model.test_cfg.nms_pre",),
        lambda f: f.get("model.test_cfg.nms", ...) is None,
        "without NMS",
    ),
    (
        ("model.test_cfg.nms_pre",),
        lambda f: f["model.test_cfg.nms_pre"] < f["detections.max_per_img"],
        "below detections.max_per_img",
    ),
    (
        ("model.bbox_head.box_weight",),
        lambda f: "model.bbox_head.loss_bbox.loss_weight" in f,
        "beside loss_bbox.loss_weight",
    ),
    (
        ("model.backbone.lr_factor",),
        lambda f: str(f.get("model.backbone.weights", "timm")).lower() == "none",
        "on a backbone with no weights",
    ),
    (
        ("augmentation.mosaic9", "augmentation.aim"),
        lambda f: not f.get("augmentation.mosaic"),
        "without augmentation.mosaic",
    ),
    (
        ("augmentation.mixup_beta",),
        lambda f: not f.get("augmentation.mixup"),
        "without augmentation.mixup",
    ),
    (("augmentation.mosaic_until",), lambda f: not _mixes(f), "without mosaic or mixup"),
    (
        ("train_cfg.ema.momentum", "train_cfg.ema.ramp_steps"),
        lambda f: f.get("train_cfg.ema.window") is not None,
        "beside train_cfg.ema.window",
    ),
    (
        (f"{_SCHEDULE}milestones",),
        lambda f: f.get(f"{_SCHEDULE}shape") != "steps",
        "unless the shape is steps",
    ),
    (
        tuple(_SCHEDULE + key for key in ("final_factor", "decay_from", "decay_until")),
        lambda f: f.get(f"{_SCHEDULE}shape") == "steps",
        "on a schedule of steps",
    ),
    (
        (f"{_SCHEDULE}warmup_epochs",),
        lambda f: f.get(f"{_SCHEDULE}warmup_steps") is not None,
        "beside warmup_steps",
    ),
    (
        (f"{_SCHEDULE}warmup_momentum",),
        lambda f: "Adam" in str(f.get("optim_wrapper.optimizer.type")),
        "on an optimiser that has no momentum setting",
    ),
    (
        (f"{_SCHEDULE}warmup_bias_lr",),
        lambda f: f.get("optim_wrapper.constructor") != "DecayGroupsConstructor",
        "unless optim_wrapper.constructor is DecayGroupsConstructor",
    ),
    (
        ("auto_scale_lr.base_batch_size",),
        lambda f: not f.get("auto_scale_lr.enable"),
        "without auto_scale_lr.enable",
    ),
)


def refuse_unused_settings(cfg: "Config", boxes: str | None = None) -> None:
    """`boxes` is their kind, once the labels or a checkpoint have settled it."""
    flat = flatten(cfg.to_dict()) | ({"boxes": boxes} if boxes else {})
    _refuse_unused_variables(cfg)
    for section, known in _SECTIONS.items():
        refuse_unknown(cfg.get(section) or {}, known, section)
    augmentation = set(cfg.get("augmentation") or ())
    others = sorted(augmentation - {"pipeline", "late_pipeline", "mosaic_until"})
    if others and "pipeline" in augmentation:
        raise UserError(
            f"augmentation.{others[0]} has no effect beside a pipeline. To drop inherited "
            "settings, write augmentation = dict(_delete_=True, pipeline=[...])"
        )
    own = own_settings(cfg)
    for keys, is_unused, when in _UNUSED:
        for key in keys:
            if own.get(key) and is_unused(flat):
                raise UserError(f"{key} has no effect {when}")


def refuse_unknown(section: Mapping[str, Any], known: Collection[str], name: str) -> None:
    if unknown := sorted(set(section) - set(known)):
        raise UserError(f"there is no {name}.{unknown[0]}; {name} has {', '.join(known)}")


def refuse_unknown_options(options: Mapping[str, Any]) -> None:
    for name in sorted({key.split(".")[0] for key in options} - set(TOP_LEVEL)):
        raise UserError(f"the config has no setting {name!r}: {_advice(name)}")


def _refuse_unused_variables(cfg: "Config") -> None:
    """A name that is not ours is a variable, which some line must use."""
    others = [name for name in cfg if name not in TOP_LEVEL and not name.startswith("_")]
    if not others:
        return
    if is_standalone(cfg):  # whose variables were used by the files that it was dumped from
        flat = flatten(cfg.to_dict())
        unused = [n for n in others if flat.get(_EQUIVALENTS.get(n, ""), cfg[n]) != cfg[n]]
    else:
        used = variables_in_use(Path(cfg.filename))
        unused = [name for name in others if name not in used]
    if unused:
        raise UserError(f"nothing reads the config's {unused[0]!r}: {_advice(unused[0])}")


def _advice(name: str) -> str:
    if _EQUIVALENTS.get(name) == "data.rename":
        return "classes come from the labels, and data.rename changes them"
    if name in _EQUIVALENTS:
        return f"set {_EQUIVALENTS[name]}"
    return (
        "give the setting's whole path, such as train_cfg.max_epochs. If it is a variable of your "
        "own, start its name with _"
    )


def check_keywords(
    function: Callable[..., Any], settings: Mapping[str, Any], given: int = 0
) -> None:
    """Refuse settings that a function does not take, after its first `given` arguments."""
    try:
        inspect.signature(function).bind_partial(*[None] * given, **settings)
    except TypeError as error:
        raise UserError(f"the config has a setting that does not fit: {error}") from None
