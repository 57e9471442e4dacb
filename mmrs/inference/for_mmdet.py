"""A checkpoint as mmdet's inference functions, and SAHI through them, expect a model to be."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from mmdet.structures import DetDataSample
from mmengine import Config
from torch import nn

from mmrs.compat.runner_type import RUNNER_TYPE
from mmrs.devices import choose_device
from mmrs.errors import UserError
from mmrs.geometry import scaling
from mmrs.inference.backends.pytorch import TorchBackend
from mmrs.inference.detector import Detector
from mmrs.models.card import ModelCard
from mmrs.models.checkpoints import is_our_checkpoint, load_model, plain
from mmrs.models.detector import OneStageDetector, as_instances
from mmrs.plots.colours import class_colour
from mmrs.settings import check_config
from mmrs.settings.lineage import flatten, is_standalone, own_settings

# The steps that those tools look for. The image reaches the model as it is, to be framed there.
_DATASET = {
    "type": "CocoDataset",
    "pipeline": [
        {"type": "LoadImageFromFile"},
        {"type": "Resize", "scale_factor": 1.0, "keep_ratio": True},
        {"type": "mmdet.PackDetInputs"},
    ],
}


class PredictingModel(nn.Module):
    """Its `test_step` finds what `mmrs predict` does. All else is the `detector`'s.

    A `test_cfg.score_thr` other than the checkpoint's replaces the model's own thresholds.
    """

    def __init__(self, detector: OneStageDetector, card: ModelCard, cfg: Config) -> None:
        super().__init__()
        self.detector, self.card, self._cfg = detector, card, cfg
        colours = [class_colour(label) for label in range(len(card.classes))]
        self.dataset_meta = {"classes": card.classes, "palette": colours}
        self._backend: TorchBackend | None = None

    @property
    def cfg(self) -> Config:
        """A copy, since `inference_detector` rewrites it for an array, and then fails on a file."""
        return copy.deepcopy(self._cfg)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            return getattr(super().__getattr__("detector"), name)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.detector(*args, **kwargs)

    def test_step(self, data: dict[str, Any]) -> list[DetDataSample]:
        device, test_cfg = next(self.parameters()).device, plain(self.detector.test_cfg)
        if self._backend is None or self._backend.device != device:
            self._backend = TorchBackend(self.detector, self.card, str(device))
        self._backend.card = replace(self.card, model={**self.card.model, "test_cfg": test_cfg})
        is_chosen = test_cfg["score_thr"] != self.card.test_cfg["score_thr"]
        find = Detector(self._backend, score_thr=test_cfg["score_thr"] if is_chosen else None)
        for pixels, sample in zip(data["inputs"], data["data_samples"], strict=True):
            scale = np.array(sample.get("scale_factor", (1, 1)), np.float32)
            # A file is opened afresh, for its georeference and its true values.
            path = sample.get("img_path") if (scale == 1).all() else None
            found = find(path or pixels.flip(0).permute(1, 2, 0).cpu().numpy())
            shape = np.array([found.georeference.height, found.georeference.width]) / scale[::-1]
            unscaled = found.objects.mapped(scaling(*1 / scale))
            sample.pred_instances = as_instances(unscaled, shape, device)
        return data["data_samples"]


def open_model(cfg: Any, checkpoint: str | Path | None, device: str) -> PredictingModel | None:
    """None unless the config or, with no config, the checkpoint is ours."""
    if cfg is None and not (checkpoint and is_our_checkpoint(checkpoint)):
        return None
    if cfg is not None and cfg.get("runner_type") != RUNNER_TYPE:
        return None
    if checkpoint is None:
        raise UserError("a config of mmrs needs its checkpoint here, which has the classes")
    if cfg is not None:
        cfg = copy.deepcopy(cfg if isinstance(cfg, Config) else Config(cfg))
        check_config(cfg)
    detector, card = load_model(checkpoint, cfg)
    settings = cfg.to_dict() if cfg else {"model": card.model}
    stated = {} if cfg is None else flatten(settings) if is_standalone(cfg) else own_settings(cfg)
    for name in ("score_thr", "max_per_img"):
        detector.test_cfg[name] = stated.get(f"detections.{name}", card.test_cfg[name])
    for role in ("train", "test"):
        settings[f"{role}_dataloader"] = {"dataset": copy.deepcopy(_DATASET)}
    settings["visualizer"] = {"type": "mmdet.DetLocalVisualizer"}
    return PredictingModel(detector, card, Config(settings)).to(choose_device(device)).eval()
