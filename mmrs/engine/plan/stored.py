"""The checkpoint that a run builds on, and the settings that it hands on."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mmengine import Config

from mmrs.datasets.manifest import are_same_data, has_manifest, identity_of
from mmrs.datasets.options import as_new_names
from mmrs.datasets.renaming import renamed
from mmrs.engine.distributed import from_first_rank
from mmrs.engine.plan.data import ABOUT_PIXELS, absolute, read_data
from mmrs.engine.records.work_folder import checkpoint_to_resume
from mmrs.errors import UserError
from mmrs.inference.backends.onnx_file import OnnxFile, is_onnx
from mmrs.models.card import ModelCard
from mmrs.models.checkpoints import (
    Checkpoint,
    Weights,
    build_described,
    read_checkpoint,
    read_weights,
)
from mmrs.models.zoo import SHIPPED
from mmrs.settings import flatten, shipped_configs, starting_weights, training_settings
from mmrs.settings.recording import is_numeric

OWN_DATA, OWN_DATA_TOP_DOWN = "own_data", "own_data_top_down"
# The configs of a run that was given none, and what replaces each in a small job.
SMALL_JOBS = {OWN_DATA: "own_data_small", OWN_DATA_TOP_DOWN: "own_data_top_down_small"}
# What the flags could set in a run of format 1, which recorded its settings and not its options.
_FLAGGED = ("train_cfg.max_epochs", "train_dataloader.batch_size", "img_scale", "randomness.seed")
# Settings of a model that follow from a run's data, or only start it.
_NOT_INHERITED = (
    "model.init_cfg", "model.bbox_head.box_coder", "model.bbox_head.mosaic_until",
    "model.test_cfg.score_thr", "model.test_cfg.max_per_img",
)  # fmt: skip


@dataclass(frozen=True)
class Stored:
    """The file that a run tests, resumes or starts from. At most one of the three is set."""

    path: str | Path = ""
    tested: Checkpoint | None = None
    resumed: Checkpoint | None = None  # without tensors, which are read once the folder is held
    start: Weights | None = None

    @property
    def trained_on(self) -> Sequence[str]:
        held = self.tested or self.resumed or self.start
        return held.trained_on if held else ()

    @property
    def inherited(self) -> ModelCard | None:
        """The card of starting weights whose scale is kept. Shipped ones suit any scale."""
        card = self.start.card if self.start else None
        return None if card and card.about else card


def find_stored(cfg: Config) -> Stored:
    """Open what a training run builds on."""
    resume, load_from = cfg.get("resume"), cfg.get("load_from")
    path = from_first_rank(lambda: resume and checkpoint_to_resume(Path(cfg.work_dir), resume))
    # To mmengine, `resume` with `load_from` continues a run. Bare weights only start one.
    if not path and resume and load_from and read_weights(load_from).can_resume:
        path = Path(load_from)
    if path:
        return Stored(path, resumed=replace(read_checkpoint(path), state_dict={}, training=None))
    weights = starting_weights(cfg)
    return Stored(weights, start=read_weights(weights)) if weights else Stored()


def read_tested(path: str | Path) -> Checkpoint:
    """Open a checkpoint, or an exported model as one that has no tensors."""
    if not is_onnx(path):
        return replace(read_checkpoint(path), training=None)
    file = OnnxFile.read(path)
    images = file.training.get("trained_on", ()), file.training.get("validated_on")
    return Checkpoint(file.card, {}, file.training.get("run", {}), None, *images)


def own_config(run: Mapping[str, Any]) -> str:
    """Return the name of the shipped config that trained a run."""
    if (name := run.get("config")) not in shipped_configs():
        raise UserError(
            f"that model was trained with a config of its own, {name}: give it too, as the "
            "command's first argument"
        )
    return str(name)


def is_for_a_starter(run: Mapping[str, Any]) -> bool:
    return any(run.get("config") in weights.configs for weights in SHIPPED.values())


def config_to_fine_tune(card: ModelCard, run: Mapping[str, Any]) -> str:
    """Return the shipped config that builds a model's network, before the data is read.

    Only the data shows whether this job is small, so it is never a small job's config.
    """
    if is_for_a_starter(run):
        is_top_down = flatten(card.model).get("neck.type") == "TopDownNeck"
        return OWN_DATA_TOP_DOWN if is_top_down else OWN_DATA
    own = own_config(run)
    return next((usual for usual, small in SMALL_JOBS.items() if small == own), own)


def options_to_resume(resumed: Checkpoint, path: str | Path) -> dict[str, Any]:
    """Return the options that a run began with. Any text that is left out must be given again."""
    began = _began_with(resumed.run)
    options = {key: value for key, value in began.items() if is_inert(key, value)}
    with suppress(UserError):
        options |= _of_the_network(began, resumed.card, path)
    return options


def options_to_fine_tune(
    stored: Stored, written: Config, root: str | Sequence[str]
) -> dict[str, Any]:
    """Return what the run set in its config's model, and undo how that config reads other data."""
    assert stored.start and stored.start.card
    run, usual = stored.start.run, training_settings(written)
    changed = {
        key: value
        for key, value in run.get("settings", {}).items()
        if usual.get(key) != value and not key.startswith(_NOT_INHERITED)
    }
    options = _of_the_network(changed, stored.start.card, stored.path)
    if absolute(root) != absolute(_began_with(run).get("data.root", written.data.root)):
        options |= {"data.mode": "auto", "data.roles": None, "data.split": None}
    return options


def options_to_test(tested: Checkpoint, flags: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings by which a run read and scored its data, if that is the data to test."""
    began, from_card = _began_with(tested.run), set(ABOUT_PIXELS) - {"image_gsd"}
    settings = {**tested.run.get("settings", {}), **began}
    own = {
        key: value
        for key, value in settings.items()
        if key == "test_evaluator.protocol"
        or (key.startswith("data.") and key.split(".")[1] not in from_card)
    }
    if names := [key for key in own if key.startswith("data.rename.")]:  # which may hold dots
        own["data.rename"] = {key.removeprefix("data.rename."): own.pop(key) for key in names}
    root = flags.get("data.root")
    if root is None or absolute(root) == own.get("data.root"):
        return own
    own = {key: v for key, v in own.items() if key not in ("data.root", "data.format")}
    return own if any(own.values()) and _is_its_data(tested, own | dict(flags)) else {}


def renaming_for_model(tested: Checkpoint, flags: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Return what `--rename` does to the model's classes. The run's own has been done to them."""
    asked, own = (
        as_new_names(each.get("data.rename"), "data.rename")
        for each in (flags, _began_with(tested.run))
    )
    new_of = renamed(tested.card.classes, asked) if asked and asked != own else {}
    return [(old, new) for old, new in new_of.items() if new != old]


def _is_its_data(tested: Checkpoint, settings: Mapping[str, Any]) -> bool:
    """Whether a dataset at another path is the run's. Only a paper's dataset has a named split."""
    cfg = Config()
    cfg.merge_from_dict({key: value for key, value in settings.items() if key.startswith("data.")})
    recorded = tested.run["data"]
    try:
        data = read_data(cfg, tested.trained_on, tested.card.classes, not has_manifest(recorded))
    except UserError:
        return False
    return bool(cfg.data.get("split")) or are_same_data(recorded, identity_of(data))


def is_inert(key: str, value: Any) -> bool:
    """Whether an option is safe to take from a checkpoint. Other text could name code to be run."""
    return key != "resume" and (key.startswith(("data.", "speed.", "boxes")) or is_numeric(value))


def _began_with(run: Mapping[str, Any]) -> dict[str, Any]:
    if "options" in run:
        return dict(run["options"])
    return {k: v for k, v in run.get("settings", {}).items() if k.startswith((*_FLAGGED, "data."))}


def _of_the_network(settings: Mapping[str, Any], card: ModelCard, path: str | Path) -> dict:
    """Return the settings of the model. Text must be in the card, and the card must be safe."""
    described = flatten({"model": card.model})
    own = {
        key: value
        for key, value in flatten(settings).items()
        if key.startswith("model.")
        and (is_numeric(value) or json.dumps(value) == json.dumps(described.get(key)))
    }
    if not all(map(is_numeric, own.values())):
        build_described(card, path)
    return own
