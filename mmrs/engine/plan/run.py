"""The one place that decides a run: by the flags, the stored run, the config and then the data."""

import os
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import torch
from mmengine import Config
from mmengine.dist import get_world_size

from mmrs.datasets import LabelledData, scale
from mmrs.datasets.manifest import Manifest
from mmrs.datasets.parsing.archives import is_zip
from mmrs.datasets.pixels import survey
from mmrs.datasets.rotation import are_rotated, check_rotated_labels, rotated
from mmrs.devices import naming_memory_settings
from mmrs.engine.distributed import from_first_rank, start_device
from mmrs.engine.plan import budget
from mmrs.engine.plan import stored as storage
from mmrs.engine.plan.card import follow_data, follow_labels
from mmrs.engine.plan.data import absolute
from mmrs.engine.plan.recipe import options_to_continue, recipe_options
from mmrs.engine.plan.resolving import resolve_data
from mmrs.engine.plan.stored import OWN_DATA, SMALL_JOBS, Stored
from mmrs.engine.records.logs import require_log_packages
from mmrs.engine.records.provenance import describe_run
from mmrs.engine.records.work_folder import TEST, TEST_TTA, checkpoint_to_resume
from mmrs.engine.stopping import naming_bad_settings
from mmrs.errors import UserError
from mmrs.imagery.description import Pair
from mmrs.inference.classes import ClassMap
from mmrs.loading.sources import TrainingViews
from mmrs.models.card import ModelCard
from mmrs.models.checkpoints import Checkpoint, build_described, describe_model, plain
from mmrs.models.dry_run import dry_run
from mmrs.models.heatmap import nms_iou
from mmrs.models.zoo import SHIPPED, located
from mmrs.settings import config_name, flatten, model_settings, shipped_configs
from mmrs.settings.checking import can_rotate
from mmrs.settings.deriving import check_class_count
from mmrs.settings.lineage import mark_derived
from mmrs.settings.loading import read_config, with_options
from mmrs.settings.unused import refuse_unused_settings

Source: TypeAlias = str | Path | Config | None
# Points' boxes are small and all alike, so at the usual IoU one tree would be counted twice.
_POINTS_IOU = 0.2
# Below this, a start from the quick head counts better. The whole network draws tighter boxes.
_FEW_OBJECTS = 125
_NO_DATA = "give the dataset with --data, or a config"


@dataclass(frozen=True)
class RunPlan:
    """All that decides a training run or a test. A `Runner` executes it."""

    cfg: Config  # with every setting that follows from the others
    stored: Stored
    data: LabelledData
    card: ModelCard  # to which training adds anchors and thresholds
    zooms: list[Pair] | None  # of each training image, if they are cropped
    views: TrainingViews | None  # None in a test
    device: torch.device
    provenance: Mapping[str, Any]
    notes: tuple[str, ...]  # for the log
    manifest: Manifest | None  # of a training run, unless it began without one

    @cached_property
    def trained_on(self) -> list[str]:
        """Digests of all images behind the weights. The papers' datasets state their splits."""
        own = () if self.data.format in scale.PAPER_FORMATS else self.data.trained_on()
        return sorted({*self.stored.trained_on, *own})

    @cached_property
    def validated_on(self) -> list[str]:
        """Marks of the images that choose the thresholds."""
        return sorted(
            {r.content_hash for name in self.data.roles.val for r in self.data.splits[name]}
        )


def plan_run(
    config: Source,
    flags: Mapping[str, Any] | None = None,
    tested: str | Path | None = None,
    as_trained: bool = False,
) -> RunPlan:
    """Plan to train a config or, with `tested`, to score that checkpoint.

    Args:
        config: A file or a shipped name. A `Config` is taken as it is, with no options from a
            stored run. With None, the stored run and the data stand in for one.
        flags: Dotted settings, as `run_options` gives them.
        as_trained: Keep the tested model's own classes, and rename only the labels.
    """
    flags = dict(flags or {})
    written, options, stored, device = (
        _for_testing(config, flags, tested) if tested else _for_training(config, flags)
    )
    cfg = with_options(written, options)
    require_log_packages(cfg.get("visualizer"))
    resolved = resolve_data(cfg, stored)
    _check_work_dir(Path(cfg.work_dir), resolved.data)
    if stored.tested:
        fitted = _fit_test(cfg, options, stored.tested, resolved.data, flags, as_trained)
    else:
        follows_data = config is None and not stored.resumed
        fitted = _fit_training(written, options, stored, resolved.data, device, follows_data)
    cfg, card = fitted.cfg, fitted.card

    cfg.device = str(device)
    if get_world_size() == 1:
        cfg.launcher = "none"
    if cfg.randomness.seed is None:
        cfg.randomness.seed = from_first_rank(lambda: random.SystemRandom().randrange(2**31))
    provenance = describe_run(cfg, fitted.labelled, device, resolved.before_format_4)
    provenance |= {"options": _to_record(fitted.options), "started_from": card.started_from}
    notes = (*follow_labels(cfg, fitted.data), *resolved.notes, *fitted.notes)
    cfg.num_classes = len(card.classes)
    if not stored.resumed:
        refuse_unused_settings(cfg, card.boxes)
    cfg.model = _checked_model(fitted, device)
    return RunPlan(
        cfg=cfg,
        stored=stored,
        data=fitted.data,
        card=replace(card, model=describe_model(cfg.model)),
        zooms=fitted.zooms,
        views=fitted.views,
        device=device,
        provenance=provenance,
        notes=notes,
        manifest=None if stored.tested else resolved.manifest,
    )


class _Fitted(NamedTuple):
    """A config and a dataset, each made to suit the other."""

    cfg: Config
    options: dict[str, Any]
    card: ModelCard
    labelled: LabelledData  # as it is fingerprinted
    data: LabelledData  # with the kind of boxes that the model has
    zooms: list[Pair] | None = None
    views: TrainingViews | None = None
    notes: Sequence[str] = ()


def _check_work_dir(folder: Path, data: LabelledData) -> None:
    for root in data.roots:
        # A test writes to the folder `test`, which in a dataset is a split.
        if folder.resolve() in (root.resolve() / name for name in ("", TEST, TEST_TTA)):
            raise UserError(
                f"{root} is the dataset, and is never written to: choose another --work-dir"
            )


def _fit_test(
    cfg: Config,
    options: dict[str, Any],
    tested: Checkpoint,
    data: LabelledData,
    flags: Mapping[str, Any],
    as_trained: bool,
) -> _Fitted:
    card = tested.card
    cfg.merge_from_dict(recipe_options(cfg, tested.run))
    cfg.test_cfg.rename = [] if as_trained else storage.renaming_for_model(tested, flags)
    labelled = _to_score(data, card, cfg.test_cfg)
    cfg.work_dir = str(Path(cfg.work_dir, TEST_TTA if cfg.test_cfg.get("tta") else TEST))
    if card.boxes == "rotated" or "boxes" in cfg:
        cfg.boxes = card.boxes
    scored = labelled.mapped(rotated) if card.boxes == "rotated" else labelled
    return _Fitted(cfg, options, card, labelled, scored)


def _fit_training(
    written: Config,
    options: dict[str, Any],
    stored: Stored,
    labelled: LabelledData,
    device: torch.device,
    follows_data: bool,
) -> _Fitted:
    """With `follows_data` there is no config, so the data sets the scale and the length."""
    cfg, data = with_options(written, options), labelled
    affords = scale.CPU if device.type == "cpu" else scale.GPU
    files = survey(data.records("train"), cfg.data.get("image_gsd"))
    if follows_data:
        if "boxes" not in options and can_rotate(written) and are_rotated(data):
            options = options | {"boxes": "rotated"}
        if not stored.inherited:
            sizes = [file.pixel_size for file in files]
            options = scale.plan_scale(data, affords, options, sizes) | options
        cfg = with_options(written, options)
    if cfg.get("boxes") == "rotated":
        check_rotated_labels(data)
        data = data.mapped(rotated)
    cards = (held.card if held else None for held in (stored.start, stored.resumed))
    card, zooms, notes = follow_data(cfg, data, files, *cards)
    view_zooms = (cfg.get("augmentation") or {}).get("zooms", (1,))
    if zooms and tuple(view_zooms) != (1,):
        raise UserError("augmentation.zooms is for resized images, and these are cropped")
    if follows_data and _is_small_job(data, card, options, stored):
        cfg = with_options(written := read_config(SMALL_JOBS[config_name(written)]), options)
    views = TrainingViews(data, cfg.img_scale, zooms, view_zooms)
    if follows_data:
        if device.type == "cuda":
            model = model_settings(cfg, len(data.classes))
            most = budget.largest_batch(model, cfg.img_scale, bool(cfg.speed.amp), device)
            affords = affords._replace(batch=min(affords.batch, most))
        options = budget.plan_length(data, views, affords, options) | options
        cfg = with_options(written, options)
    views.repeats = cfg.get("repeats") or 1
    if stored.resumed:
        cfg.merge_from_dict(options_to_continue(cfg, stored.resumed.run))
    else:
        check_class_count(cfg, len(data.classes))
    return _Fitted(cfg, options, card, labelled, data, zooms, views, notes)


def _is_small_job(
    data: LabelledData, card: ModelCard, options: Mapping[str, Any], stored: Stored
) -> bool:
    """Whether to begin as the quick learner does. A user's own model or optimiser is left alone."""
    if not (stored.start and stored.start.card and scale.training_objects(data) < _FEW_OBJECTS):
        return False
    start, run = stored.start.card, stored.start.run
    if card.boxes == "rotated" or card.imagery.channels != 3:
        return False
    if run.get("config") in SMALL_JOBS.values():
        return True
    is_new = storage.is_for_a_starter(run) and set(card.classes).isdisjoint(start.classes)
    return is_new and not any(key.startswith(("model.", "optim_wrapper.")) for key in options)


def _checked_model(fitted: _Fitted, device: torch.device) -> Any:
    """The model's settings, once a dry run has shown that its parts fit."""
    cfg, card = fitted.cfg, fitted.card
    model = model_settings(cfg, channels=card.imagery.channels)
    nms = model["test_cfg"].get("nms")
    if nms and "model.test_cfg.nms.iou_threshold" not in fitted.options:
        if card.point_size:
            nms["iou_threshold"] = min(nms["iou_threshold"], _POINTS_IOU)
        elif fitted.views is not None and config_name(cfg) in SMALL_JOBS.values():
            nms["iou_threshold"] = nms_iou(r.counted.boxes for r in fitted.data.records("train"))
    if describe_model(model) != card.model:  # as it is in a stored run
        with naming_bad_settings(), naming_memory_settings():
            dry_run(model, device)
    return model


def _for_training(
    config: Source, flags: dict[str, Any]
) -> tuple[Config, dict[str, Any], Stored, torch.device]:
    """Return the config as written, and the flags over what the stored run hands on."""
    read = cache(read_config)
    if config is None and "work_dir" not in flags:
        flags["work_dir"] = str(_work_dir_for(flags))
    written = config if isinstance(config, Config) else read(config or OWN_DATA)
    cfg = with_options(written, flags)
    device, stored = _start_device(cfg), storage.find_stored(cfg)
    if isinstance(config, Config):  # whose runner may be meant only to test
        return written, flags, stored, device
    checkpoint_to_resume(Path(cfg.work_dir), cfg.get("resume"))  # refuses before the data is read
    if stored.resumed:
        written = read(config or storage.own_config(stored.resumed.run))
        began_with = storage.options_to_resume(stored.resumed, stored.path)
        return written, began_with | flags, stored, device

    if config is None and "data.root" not in flags:
        raise UserError(_NO_DATA)
    handed_on: dict[str, Any] = {}
    if stored.start and stored.inherited and "data.root" in flags:
        if Path(written.filename).resolve() in map(Path.resolve, shipped_configs().values()):
            # A shipped config's input size is that of its own dataset.
            handed_on["img_scale"] = stored.inherited.img_scale
        if config is None and not storage.is_for_a_starter(stored.start.run):
            own = read(storage.own_config(stored.start.run))
            handed_on |= storage.options_to_fine_tune(stored, own, flags["data.root"])
    if config is None and stored.start and stored.start.card:
        written = read(storage.config_to_fine_tune(stored.start.card, stored.start.run))
    return written, handed_on | flags, stored, device


def _for_testing(
    config: Source, flags: dict[str, Any], path: str | Path
) -> tuple[Config, dict[str, Any], Stored, torch.device]:
    """As `_for_training`. With no config, the network is the one that the checkpoint describes."""
    tested = storage.read_tested(path)
    shipped = [name for name, weights in SHIPPED.items() if weights.file == located(path)]
    options: dict[str, Any] = {"img_scale": tested.card.img_scale}
    if not isinstance(config, Config):
        options["work_dir"] = str(Path("work_dirs", *shipped) if shipped else Path(path).parent)
    if not tested.state_dict:  # an exported model, which runs on a GPU only if asked
        options["device"] = "cpu"
    written = config if isinstance(config, Config) else read_config(config or OWN_DATA)
    if config is None:
        if tested.card.describes_network:  # or the runner holds the config's network, unused
            build_described(tested.card, path)
            written.model = tested.card.model
            mark_derived(written, flatten({"model": tested.card.model}))
        written.detections = {key: tested.card.test_cfg[key] for key in written.detections}
        options |= storage.options_to_test(tested, flags)
        if "data.root" not in options | flags:
            raise UserError("give the dataset with --data")
        if "data.format" in options and flags.get("data.format") == "auto":
            del flags["data.format"]  # which --data only implies
    options |= flags | {"resume": False}
    return written, options, Stored(path, tested), _start_device(with_options(written, options))


def _to_score(data: LabelledData, card: ModelCard, test_cfg: Any) -> LabelledData:
    """Return the data under the classes that the model will report."""
    names = ClassMap(card, test_cfg.get("classes"), test_cfg.rename).names
    data = (data.only(names) if test_cfg.get("classes") else data).with_classes(names)
    if card.point_size:  # so that objects are matched by their centres
        data = data.mapped(lambda record: replace(record, point_size=card.point_size))
    if not any(len(record.boxes) for record in data.records("test")):
        raise UserError(f"The test split of {data.root} has no boxes, so it cannot score a model.")
    return data


def _start_device(cfg: Config) -> torch.device:
    return start_device(cfg.device, cfg.get("launcher", "none"), cfg.env_cfg.get("dist_cfg", {}))


def _work_dir_for(flags: Mapping[str, Any]) -> Path:
    if isinstance(flags.get("resume"), str):
        return Path(flags["resume"]).parent
    if not (root := flags.get("data.root")):
        raise UserError(_NO_DATA)
    paths = [Path(os.path.abspath(each)) for each in ([root] if isinstance(root, str) else root)]
    names = (p.stem if is_zip(p) else (p.parent if p.is_file() else p).name for p in paths)
    return Path("work_dirs", "+".join(names))


def _to_record(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that a later command may take over, wherever it is run."""
    kept = {k: v for k, v in options.items() if storage.is_inert(k, v) or k.startswith("model.")}
    if root := kept.get("data.root"):
        kept["data.root"] = absolute(root)
    return plain(kept)
