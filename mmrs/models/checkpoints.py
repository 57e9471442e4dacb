"""The checkpoint format: tensors and plain data, which open without running any code.

format_version   4. Format 3 lacks `run.user_code`; 2 also the terms, `run.recipe_version` and
                 `run.optimizer`; and 1 also the card's imagery and thresholds
card             a ModelCard
state_dict       the weights to predict with: the moving average, if the run keeps one
run              how the weights were made, as in metrics.json
trained_on       digests of the images that it and its ancestors were trained on
validated_on     digests of the images that set its thresholds
training         in last.pth only: all that a run needs in order to continue
"""

import copy
import io
import json
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from mmengine import Config
from mmyolo.registry import MODELS, TASK_UTILS
from torch import Tensor, nn

from mmrs.compat.registry import checking_names
from mmrs.compat.unpickling import HoldsObjects, load_tensors
from mmrs.errors import UserError
from mmrs.files import replacing
from mmrs.geometry.selection import NMS_SETTINGS
from mmrs.models.card import ModelCard
from mmrs.models.detector import OneStageDetector, build_detector
from mmrs.models.dry_run import check_nms
from mmrs.models.official import official_weights
from mmrs.models.ultralytics_files import refuse_ultralytics_checkpoint
from mmrs.models.zoo import located
from mmrs.settings import flatten, load_config, model_settings
from mmrs.settings.lineage import is_standalone, own_settings

FORMAT_VERSION = 4

_MMDET_BACKBONES = ("csp", "darknet", "efficientnet", "mobilenet", "pvt", "regnet", "res", "swin")
_MMDET_NECKS = ("bfp", "channel_mapper", "csp", "ct_resnet", "dilated", "fpn", "pafpn", "yolo")
_MMDET_HEADS = (
    "atss", "autoassign", "centernet", "centernet_update", "ddod", "fcos", "fovea",
    "free_anchor_retina", "fsaf", "gfl", "paa", "reppoints", "retina", "rtmdet", "tood", "vfnet",
    "yolo", "yolof", "yolox",
)  # fmt: skip
# Network parts, which take numbers and names. Other registered types read files or run configs.
_KNOWN_MODULES = (
    "mmrs.models.",
    "mmyolo.models.",
    "mmcv.cnn.bricks.",
    "torch.nn.modules.",
    *(f"mmdet.models.backbones.{name}" for name in _MMDET_BACKBONES),
    *(f"mmdet.models.necks.{name}" for name in _MMDET_NECKS),
    *(f"mmdet.models.dense_heads.{name}_head" for name in _MMDET_HEADS),
    "mmdet.models.losses.",
    *(
        f"mmdet.models.task_modules.{n}."
        for n in ("assigners", "coders", "prior_generators", "samplers")
    ),
)
# The detectors of tools/starter, and the settings and layers that only their training uses.
_STARTER_DETECTORS = ("StarterDetector", "DistillingDetector")
_STARTER_SETTINGS = (
    *("kinds_weight", "distilling"),
    *("teacher", "channels", "teacher_size", "taught_share", "distilling_weight"),
)
_STARTER_LAYERS = ("distilling.", "projector.")
_NETWORK_OF_HEAD = ("type", "head_module", "box_coder", "bbox_coder", "strides", "norm_cfg")


@dataclass(frozen=True)
class Checkpoint:
    card: ModelCard
    state_dict: dict[str, Tensor]
    run: dict[str, Any]
    training: dict[str, Any] | None = None
    trained_on: Sequence[str] = ()  # digests of images, those of earlier runs among them
    validated_on: Sequence[str] | None = None  # `Record.content_hash`; none in format 2

    def save(self, path: str | Path) -> None:
        content = {"format_version": FORMAT_VERSION, **vars(self), "card": self.card.to_dict()}
        # torch would report a full disk as an obscure RuntimeError.
        buffer = io.BytesIO()
        torch.save(content, buffer)
        with replacing(path) as staged:
            staged.write_bytes(buffer.getbuffer())


def plain(value: Any) -> Any:
    """A copy made only of built-in types, which is all that a checkpoint may hold."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(plain, value))
    if hasattr(value, "tolist"):
        return value.tolist()
    return value if value is None or type(value) in (bool, int, float, str) else str(value)


def describe_model(model_cfg: Any) -> Any:
    """A model's config for its card: plain, and without the settings that only initialise it."""
    if isinstance(model_cfg, Mapping):
        return {key: describe_model(item) for key, item in model_cfg.items() if key != "init_cfg"}
    return plain(model_cfg)


def _open(path: str | Path) -> dict[str, Any]:
    if not located(path).is_file():
        raise UserError(f"{path}: no such checkpoint")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            content = load_tensors(located(path))
    except Exception as error:  # Damage surfaces as any of a dozen types.
        if isinstance(error, HoldsObjects):
            refuse_ultralytics_checkpoint(path)
            cause = "it holds Python objects besides weights, and opening it could run their code"
        else:
            cause = "it is truncated, damaged or not a PyTorch file"
        raise UserError(f"{path} is not a usable checkpoint: {cause}") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} is not a checkpoint: it holds a {type(content).__name__}")
    return content


def _tensors(path: str | Path, state: Any) -> dict[str, Tensor]:
    items = state.items() if isinstance(state, dict) else ()
    tensors = {name: t for name, t in items if isinstance(name, str) and isinstance(t, Tensor)}
    if not tensors:
        raise UserError(f"{path} is not a checkpoint: it holds no weights")
    # The starter is stored in half precision.
    return {name: t.float() if t.dtype == torch.float16 else t for name, t in tensors.items()}


def read_checkpoint(path: str | Path) -> Checkpoint:
    return _as_checkpoint(path, _open(path))


def _as_checkpoint(path: str | Path, content: dict[str, Any]) -> Checkpoint:
    version = content.get("format_version")
    if not isinstance(version, int) or "card" not in content:
        raise UserError(
            f"{path} was not written by mmrs, so it does not say what it detects. "
            "To fine-tune from it, pass it to `mmrs train --weights`."
        )
    if not 1 <= version <= FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade mmrs."
        )
    try:
        card = ModelCard.from_dict(plain(content["card"]))
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    weights = _tensors(path, content.get("state_dict"))
    run, training = plain(content.get("run", {})), content.get("training")
    images = content.get("trained_on", ()), content.get("validated_on")
    checkpoint = Checkpoint(card, weights, run, training, *images)
    is_unknown = (kind := card.model.get("type")) in _STARTER_DETECTORS and kind not in MODELS
    return without_starter_parts(checkpoint) if is_unknown else checkpoint


def without_starter_parts(trained: Checkpoint) -> Checkpoint:
    """Return a checkpoint of tools/starter as the plain detector that it holds."""
    model = {k: v for k, v in trained.card.model.items() if k not in _STARTER_SETTINGS}
    preprocessor = {**model["data_preprocessor"], "type": "BatchPreprocessor"}
    model |= {"type": "OneStageDetector", "data_preprocessor": preprocessor}
    weights = {n: t for n, t in trained.state_dict.items() if not n.startswith(_STARTER_LAYERS)}
    return replace(trained, card=replace(trained.card, model=model), state_dict=weights)


def is_our_checkpoint(path: str | Path) -> bool:
    return located(path).is_file() and "card" in _open(path)


def load_model(
    path: str | Path, config: str | Path | Config | None = None, read: Checkpoint | None = None
) -> tuple[OneStageDetector, ModelCard]:
    """Return a checkpoint's model, in eval mode. `read` is the file, if the caller has read it.

    Users' own modules need their trusted `config`, whose own NMS settings replace the card's.
    """
    checkpoint = read or read_checkpoint(path)
    card = checkpoint.card
    if config is None:
        load_exactly(model := build_described(card, path), checkpoint.state_dict, path)
        return model.eval(), card
    _refuse_types(unknown_types(card.test_cfg), path)
    is_read = isinstance(config, Config)
    cfg: Any = copy.deepcopy(config) if is_read else load_config(config, {"boxes": card.boxes})
    cfg.boxes = card.boxes
    settings = model_settings(cfg, len(card.classes), card.imagery.channels)
    check_nms(settings.test_cfg.get("nms"))
    own = [key.split(".")[2] for key in own_settings(cfg) if key.startswith("model.test_cfg.")]
    chosen = set(settings.test_cfg if is_standalone(cfg) else own) - set(cfg.detections)
    settings.test_cfg = {**card.test_cfg, **{name: settings.test_cfg[name] for name in chosen}}
    load_exactly(model := build_detector(settings), checkpoint.state_dict, path)
    check_network(card, settings, path)
    return model.eval(), replace(card, model={**card.model, "test_cfg": plain(settings.test_cfg)})


def build_described(card: ModelCard, source: str | Path) -> OneStageDetector:
    """Build the model that a card describes, unless it names anything but network parts."""
    _refuse_types(unknown_types(card.model), source)
    try:
        # Other settings become types on the way, as ConvModule's padding_mode does.
        with checking_names(lambda name: _refuse_types(unknown_types({"type": name}), source)):
            return build_detector(describe_model(card.model))
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"{source}: the model that it describes cannot be built: {error}"
        ) from error


def _refuse_types(names: Iterable[str], source: str | Path) -> None:
    if unknown := sorted(set(names)):
        raise UserError(
            f"{source} uses {', '.join(unknown)}, which mmrs does not build on a checkpoint's "
            "word. If these modules are yours, pass the model's config with --config (in `mmrs "
            "train` and `mmrs test`, as the first argument)."
        )


def unknown_types(node: Any) -> Iterator[str]:
    """The types in a model's config that are not network parts of mmrs or its libraries."""
    if isinstance(node, Mapping):
        if "type" in node and not _is_known(node["type"]):
            yield repr(node["type"])
        if node.get("_scope_", "mmyolo") not in ("mmyolo", "mmdet"):
            yield f"the scope {node['_scope_']!r}"
        node = list(node.values())
    if isinstance(node, list | tuple | set):
        for item in node:
            yield from unknown_types(item)


def _is_known(name: Any) -> bool:
    if isinstance(name, str) and name in NMS_SETTINGS:
        return True
    if not isinstance(name, str) or not name.removeprefix("mmdet.").isidentifier():
        return False
    found = [kind for registry in (MODELS, TASK_UTILS) if (kind := _registered(registry, name))]
    return bool(found) and all(kind.__module__.startswith(_KNOWN_MODULES) for kind in found)


def _registered(registry: Any, name: str) -> Any:
    if name.startswith("mmdet."):
        registry, name = registry.parent.children["mmdet"], name.removeprefix("mmdet.")
    registry.import_from_location()
    # mmdet's parts build their own parts by bare name.
    scopes = (registry, registry.parent, registry.parent.children["mmdet"])
    return next((scope.module_dict[name] for scope in scopes if name in scope.module_dict), None)


def load_exactly(model: nn.Module, weights: dict[str, Tensor], source: str | Path) -> None:
    expected = {name: tensor.shape for name, tensor in model.state_dict().items()}
    found = {name: tensor.shape for name, tensor in weights.items()}
    if wrong := [name for name in {**expected, **found} if expected.get(name) != found.get(name)]:
        raise UserError(
            f"The weights in {source} do not fit this model: {len(wrong)} tensors are missing, "
            f"extra or of another shape, such as {wrong[0]}. Use the config they were trained with."
        )
    model.load_state_dict(weights)


def check_network(card: ModelCard, model_cfg: Any, source: str | Path) -> None:
    """Weights can fit a network that is not theirs: SimAM and activations have none."""
    theirs, ours = _network(card.model), _network(describe_model(model_cfg))
    for key in sorted({*theirs, *ours}):
        if theirs.get(key) != ours.get(key):
            raise UserError(
                f"{source} was trained with model.{key} = {theirs.get(key)}, and this config has "
                f"{ours.get(key)}. Use the config that it was trained with."
            )


def _network(model: dict[str, Any]) -> dict[str, Any]:
    """The settings that decide what the weights compute."""
    parts = {part: model.get(part) for part in ("data_preprocessor", "backbone", "neck")}
    head = {key: value for key, value in model["bbox_head"].items() if key in _NETWORK_OF_HEAD}
    settings = flatten(json.loads(json.dumps({**parts, "bbox_head": head})))
    return {key: value for key, value in settings.items() if key != "backbone.weights"}


class Weights(NamedTuple):
    """A file of weights of any origin. One of ours also has what a `Checkpoint` has."""

    tensors: dict[str, Tensor]
    card: ModelCard | None = None
    run: Mapping[str, Any] = {}
    trained_on: Sequence[str] = ()
    can_resume: bool = False


def read_weights(path: str | Path) -> Weights:
    content = _open(path)
    if "card" in content:
        ours = _as_checkpoint(path, content)
        return Weights(ours.state_dict, ours.card, ours.run, ours.trained_on, bool(ours.training))
    try:
        official = official_weights(content)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    tensors = _tensors(path, official or content.get("state_dict", content))
    return Weights({name.removeprefix("module."): tensor for name, tensor in tensors.items()})
