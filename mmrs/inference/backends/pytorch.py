"""Running a checkpoint's model with PyTorch."""

import copy
import threading
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from mmrs.devices import (
    capture,
    choose_device,
    exact_convolutions,
    naming_memory_settings,
    upload,
    warm_up,
)
from mmrs.errors import UserError
from mmrs.geometry import Boxes, Objects
from mmrs.inference.backends.base import Backend
from mmrs.inference.backends.folding import fold
from mmrs.models.card import ModelCard
from mmrs.models.detector import OneStageDetector, passing

# The thread that reads images may look at one too, and a call changes torch's global settings.
_ONE_CALL_AT_A_TIME = threading.Lock()


class PixelsToBoxes(nn.Module):
    """(B, H, W, 3) RGB uint8 to boxes (B, N, 4) and scores (B, N, classes): what is exported."""

    def __init__(self, model: OneStageDetector) -> None:
        super().__init__()
        self.model = model

    def normalise(self, images: Tensor) -> Tensor:
        # The permuted view is channels-last, which convolutions prefer, with no copy.
        return self.model.data_preprocessor.normalise(images.permute(0, 3, 1, 2).float())

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.model.decode(self.normalise(images))


class TorchBackend(Backend):
    def __init__(
        self,
        model: OneStageDetector,
        card: ModelCard,
        device: str | None = None,
        half: bool = False,
        cuda_graphs: bool = False,
    ) -> None:
        super().__init__(card)
        self.device = choose_device(device, fall_back=True)
        self.is_gpu = self.device.type == "cuda"
        if cuda_graphs and not (self.is_gpu and model.can_decode):
            raise UserError("CUDA graphs need a GPU, and a YOLO or PicoDet head.")
        self.half, self.cuda_graphs = half, cuda_graphs
        self.precision, self.takes_any_size = "fp16" if half else "fp32", card.mode == "crop"
        with naming_memory_settings():
            self.model = fold(model).to(self.device)
        self.network = PixelsToBoxes(self.model).to(memory_format=torch.channels_last)
        self.graph: _CudaGraph | None = None

    def unrecorded(self) -> Backend:
        twin = copy.copy(self)
        twin.cuda_graphs, twin.graph = False, None
        return twin

    def __call__(
        self, images: np.ndarray, score_thr: float, thresholds: np.ndarray | None = None
    ) -> list[Objects]:
        with _ONE_CALL_AT_A_TIME:
            return self._detect(images, score_thr, thresholds)

    @torch.inference_mode()
    @exact_convolutions()
    @naming_memory_settings(
        "--batch (a Detector's batch_size), or in training val_dataloader.batch_size"
    )
    def _detect(
        self, images: np.ndarray, score_thr: float, thresholds: np.ndarray | None
    ) -> list[Objects]:
        # A cast that autocast has cached cannot be captured in a graph.
        with torch.autocast(self.device.type, torch.float16, self.half, cache_enabled=False):
            if self.model.can_decode:
                return super().__call__(images, score_thr, thresholds)
            inputs = self.network.normalise(self._upload(images))
            return self.model.detect_as_mmdet(
                inputs, {**self.card.test_cfg, "score_thr": score_thr}
            )

    def decode(self, images: np.ndarray, score_thr: float) -> Iterator[tuple[Boxes, np.ndarray]]:
        pixels = self._upload(images)
        if self.cuda_graphs and not (self.graph and self.graph.fits(pixels)):
            self.graph = _CudaGraph(self.network, pixels)
        boxes, scores = (self.graph or self.network)(pixels)
        return passing(boxes, scores, score_thr)

    def _upload(self, images: np.ndarray) -> Tensor:
        return upload(torch.from_numpy(images), self.device)


class _CudaGraph:
    """A network recorded for one shape, which smaller batches share."""

    def __init__(self, network: nn.Module, pixels: Tensor) -> None:
        self.pixels = pixels.clone()
        run = partial(network, self.pixels)
        warm_up(run, pixels.device)
        self.graph, self.outputs = capture(run, pixels.device)

    def fits(self, pixels: Tensor) -> bool:
        return pixels.shape == self.pixels[: len(pixels)].shape

    def __call__(self, pixels: Tensor) -> list[Tensor]:
        self.pixels[: len(pixels)] = pixels
        self.graph.replay()
        return [output[: len(pixels)] for output in self.outputs]
