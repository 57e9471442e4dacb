"""Trying a model before a run, so that what it cannot do, or would ignore, is refused."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from mmengine import ConfigDict

from mmrs.errors import UserError
from mmrs.geometry.selection import NMS_SETTINGS
from mmrs.settings.unused import refuse_unknown
from mmrs.settings.upstream_models import ONE_STAGE_ONLY

from .detector import OneStageDetector, build_detector, class_of, require_one_stage
from .heads import DenseHead

_SIDE = 128
_ANY_HEAD = ("score_thr", "max_per_img", "nms_pre", "min_bbox_size", "nms")
# Stock configs carry these whether or not their head reads them.
_CUSTOMARY = {"allowed_border": -1, "pos_weight": -1, "debug": False, "yolox_style": True}


def dry_run(model_cfg: Mapping[str, Any], device: torch.device) -> None:
    """Watch which of `train_cfg` and `test_cfg` a step and a prediction read."""
    require_one_stage(model_cfg)
    head = class_of(model_cfg["bbox_head"])
    test_cfg, is_ours = model_cfg["test_cfg"], head and issubclass(head, DenseHead)
    check_nms(test_cfg.get("nms"))
    read: dict[str, set[str]] = {"train_cfg": set(), "test_cfg": set(_ANY_HEAD)}
    if is_ours and not model_cfg.get("train_cfg"):
        read["test_cfg"].add("multi_label")
    else:
        watched = {n: _watched(model_cfg[n], read[n]) for n in read if model_cfg.get(n)}
        model = build_detector({**model_cfg, **watched}).to(device)
        with _blaming(model.bbox_head):
            _step_and_predict(model, device)
    for section, names in read.items():
        for name, value in (model_cfg.get(section) or {}).items():
            if name not in names and _CUSTOMARY.get(name, ...) != value:
                head_name = model_cfg["bbox_head"]["type"]
                raise UserError(f"model.{section}.{name} has no effect on {head_name}")


def check_nms(nms: Mapping[str, Any] | None) -> None:
    if not nms:
        return
    if (kind := nms.get("type", "nms")) not in NMS_SETTINGS:
        raise UserError(f"model.test_cfg.nms.type is nms or soft_nms, not {kind!r}")
    refuse_unknown(nms, NMS_SETTINGS[kind], "model.test_cfg.nms")
    if not 0 <= (vote_iou := nms.get("vote_iou") or 0) < 1:
        raise UserError(f"model.test_cfg.nms.vote_iou is from 0 to under 1, not {vote_iou}")
    if (method := nms.get("method", "linear")) not in ("linear", "gaussian"):
        raise UserError(f"model.test_cfg.nms.method is linear or gaussian, not {method!r}")
    if method == "linear" and nms.get("sigma", 0.5) != 0.5:
        raise UserError("model.test_cfg.nms.sigma has no effect unless the method is gaussian")


def _watched(settings: Mapping[str, Any], read: set[str]) -> ConfigDict:
    """A class for each, since upstream copies settings, and copies keep only their class."""

    class Watched(ConfigDict):
        def __getitem__(self, name: str) -> Any:
            read.add(name)
            return super().__getitem__(name)

        def get(self, name: str, default: Any = None) -> Any:
            read.add(name)
            return super().get(name, default)

    earlier, watched = set(read), Watched(copy.deepcopy(ConfigDict(settings)))
    read.intersection_update(earlier)
    return watched


@contextmanager
def _blaming(head: Any) -> Iterator[None]:
    """An error in a user's own module keeps its traceback."""
    try:
        yield
    except NotImplementedError as error:
        raise UserError(f"{type(head).__name__} cannot run: {error}") from error
    except (TypeError, AttributeError, KeyError, ValueError) as error:
        if not type(head).__module__.startswith(("mmdet.", "mmyolo.")):
            raise
        raise UserError(
            f"{type(head).__name__} does not run on boxes alone ({error}). {ONE_STAGE_ONLY}"
        ) from error


def _step_and_predict(model: OneStageDetector, device: torch.device) -> None:
    inputs = torch.zeros(2, model.input_channels, _SIDE, _SIDE, device=device)
    coder = getattr(model.bbox_head, "coder", None)
    is_rotated = getattr(coder, "size", 4) != 4
    box = [16, 16, 96, 16, 96, 80, 16, 80] if is_rotated else [16, 16, 96, 80]
    for epoch in (0, 99):  # some heads change their assigner
        model.set_epoch(epoch, 100)
        model.train().loss(inputs, {"bboxes_labels": torch.tensor([[0.0, 0, *box], [1, 0, *box]])})
    model.eval().detect(inputs[:1])
