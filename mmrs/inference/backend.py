"""What the PyTorch and ONNX runners share."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from mmrs.card import ModelCard
from mmrs.errors import UserError

from .selection import Selected, select


class Backend:
    """Runs a model on (B, S, S, 3) RGB uint8 batches. Subclasses supply `decode`."""

    is_gpu = False

    def __init__(self, card: ModelCard, score_thr: float) -> None:
        self.card = card
        self.test_cfg = {**card.model["test_cfg"], "score_thr": score_thr}

    def decode(self, images: np.ndarray) -> Iterable[tuple[np.ndarray, np.ndarray]]:
        """Per image, boxes (N, 4) and scores (N, classes) before NMS."""
        raise NotImplementedError

    def __call__(self, images: np.ndarray) -> list[Selected]:
        results = []
        for boxes, scores in self.decode(images):
            if np.isnan(scores).any():
                raise UserError(
                    "the model's scores are not numbers: its weights are damaged, "
                    "or overflow in half precision."
                )
            results.append(select(boxes, scores, self.test_cfg))
        return results


def open_backend(
    path: str | Path,
    score_thr: float,
    config: str | Path | None = None,
    device: str | None = None,
    half: bool = False,
    cuda_graphs: bool = False,
) -> Backend:
    """The runner for a checkpoint or an .onnx file."""
    if Path(path).suffix.lower() == ".onnx":
        if config or half or cuda_graphs:
            raise UserError(
                "An ONNX model runs as it was exported. --config, --half and --cuda-graphs are "
                "for .pth checkpoints."
            )
        from .onnx_backend import OnnxBackend

        return OnnxBackend(Path(path), score_thr, device)
    from mmrs.checkpoints import load_model

    from .torch_backend import TorchBackend

    model, card = load_model(path, config)
    return TorchBackend(model, card, score_thr, device, half, cuda_graphs)
