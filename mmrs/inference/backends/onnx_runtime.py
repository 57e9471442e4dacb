"""Running an exported model with onnxruntime, which serves GPUs."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from mmrs.errors import UserError
from mmrs.geometry import Boxes
from mmrs.inference.backends.base import Backend
from mmrs.inference.backends.onnx_file import OnnxFile
from mmrs.inference.extras import require_package

_CPU, _CUDA, _ROCM = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "ROCM"))


class OnnxBackend(Backend):
    def __init__(self, file: OnnxFile, device: str = "cpu") -> None:
        require_package("onnxruntime", "An ONNX model on a GPU")
        import onnxruntime

        super().__init__(file.card)
        providers, options = _providers(device), onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # the CPU only checks an export, or feeds a GPU
        try:
            self.session = onnxruntime.InferenceSession(file.content, options, providers)
        except Exception as error:  # onnxruntime's errors have no base class of their own
            raise UserError(f"{file.name} does not open in onnxruntime ({error})") from error
        self.is_gpu, self.takes_any_size = providers != [_CPU], file.takes_any_size
        self.trained_on = file.training.get("trained_on", ())
        self._ultralytics = file.ultralytics
        # onnxruntime falls back to the CPU when a provider's libraries do not load.
        if self.is_gpu and self.session.get_providers()[0] == _CPU:
            raise UserError(
                f"onnxruntime could not start on {device}: check that the GPU exists, and that "
                "this onnxruntime-gpu fits your CUDA and cuDNN. Or pass --device cpu."
            )

    def decode(self, images: np.ndarray, score_thr: float) -> Iterable[tuple[Boxes, np.ndarray]]:
        if self._ultralytics:
            return self._ultralytics.decode(self._first_output, images, score_thr)
        boxes, scores = self.session.run(["boxes", "scores"], {"images": images})
        return zip(map(Boxes.of, boxes), scores, strict=True)

    def _first_output(self, inputs: np.ndarray) -> np.ndarray:
        return self.session.run(None, {self.session.get_inputs()[0].name: inputs})[0]


def _providers(device: str) -> list[Any]:
    """onnxruntime's providers for a device's name. This path does not import torch."""
    import onnxruntime

    if device == "cpu":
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
