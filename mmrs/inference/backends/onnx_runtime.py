"""Running an exported model with onnxruntime."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from mmrs.errors import UserError
from mmrs.geometry import Boxes
from mmrs.inference.backends.base import Backend
from mmrs.inference.extras import require_extra
from mmrs.models.card import ModelCard

CARD_KEY, VERSION_KEY, FORMAT_VERSION = "mmrs_card", "mmrs_format_version", "3"
_CPU, _CUDA, _ROCM = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "ROCM"))


class OnnxBackend(Backend):
    def __init__(self, path: Path, device: str | None = None) -> None:
        require_extra("onnx", "An ONNX model")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        # As torch does, so that the ranks of torchrun do not each take every core.
        options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", "").split(",")[0] or 0)
        content, providers = path.read_bytes(), _providers(device)
        try:
            self.session = onnxruntime.InferenceSession(content, options, providers)
        except Exception as error:  # onnxruntime's errors have no base class of their own
            raise UserError(f"{path} is truncated or is not an ONNX model ({error})") from error
        self.is_gpu = providers != [_CPU]
        # onnxruntime falls back to the CPU when a provider's libraries do not load.
        if self.is_gpu and self.session.get_providers()[0] == _CPU:
            raise UserError(
                f"onnxruntime could not start on {device}: check that the GPU exists, and that "
                "this onnxruntime-gpu fits your CUDA and cuDNN. Or pass --device cpu."
            )
        metadata = self.session.get_modelmeta().custom_metadata_map
        if CARD_KEY not in metadata:
            raise UserError(f"{path} carries no classes or input size: make it with `mmrs export`.")
        if metadata.get(VERSION_KEY) not in ("1", "2", FORMAT_VERSION):
            raise UserError(f"{path} was exported by a newer mmrs. Upgrade, or export it again.")
        try:
            super().__init__(ModelCard.from_dict(json.loads(metadata[CARD_KEY])))
        except ValueError as error:
            raise UserError(f"{path}: the model's description is damaged ({error})") from error

    def decode(self, images: np.ndarray, score_thr: float) -> Iterable[tuple[Boxes, np.ndarray]]:
        boxes, scores = self.session.run(["boxes", "scores"], {"images": images})
        return zip(map(Boxes.of, boxes), scores, strict=True)


def _providers(device: str | None) -> list[Any]:
    """onnxruntime's providers for a device's name. This path does not import torch."""
    import onnxruntime

    if device in (None, "auto", "cpu"):
        return [_CPU]
    kind, _, index = str(device).partition(":")
    if kind != "cuda" or not (index or "0").isdecimal():
        raise UserError(f"the device is auto, cpu, cuda or cuda:N, not {device!r}")
    options = {"device_id": int(index or os.environ.get("LOCAL_RANK", "0"))}
    available = onnxruntime.get_available_providers()
    if _CUDA in available:
        onnxruntime.preload_dlls()  # those that pip installed for torch
        return [(_CUDA, {**options, "use_tf32": 0}), _CPU]
    if _ROCM in available:
        return [(_ROCM, options), _CPU]
    raise UserError(
        "this onnxruntime runs only on the CPU. For a GPU: pip uninstall -y onnxruntime && "
        "pip install onnxruntime-gpu. Or predict with the .pth checkpoint."
    )
