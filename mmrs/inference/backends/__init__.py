"""What runs a network: PyTorch for a checkpoint, and OpenVINO or onnxruntime for an export."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from mmrs.errors import UserError, naming_the_full_package
from mmrs.inference.backends.base import Backend
from mmrs.inference.backends.onnx_file import FP32, OnnxFile, is_onnx
from mmrs.models.ultralytics_files import refuse_ultralytics_checkpoint
from mmrs.models.zoo import shipped


def open_backend(
    path: str | Path,
    config: str | Path | None = None,
    device: str | None = None,
    half: bool = False,
    cuda_graphs: bool = False,
    exact: bool = False,
) -> Backend:
    """Return the runner for a shipped model, a checkpoint or an exported one."""
    if exact and half:
        raise UserError("--exact computes in fp32, so it cannot go with --half.")
    needs_torch = config or half or cuda_graphs
    if (weights := shipped(path)) and not needs_torch and _is_cpu(device):
        path, device = weights.exported, "cpu"
    if not is_onnx(path):
        refuse_ultralytics_checkpoint(path)  # before torch takes seconds to import
        with naming_the_full_package():
            from mmrs.inference.backends.pytorch import TorchBackend
            from mmrs.models.checkpoints import load_model, read_checkpoint

        checkpoint = read_checkpoint(path)
        backend = TorchBackend(*load_model(path, config, checkpoint), device, half, cuda_graphs)
        backend.trained_on = checkpoint.trained_on
        return backend
    if needs_torch:
        raise UserError(
            "An ONNX model runs as it was exported. --config, --half and --cuda-graphs are "
            "for .pth checkpoints."
        )
    if device in (None, "auto", "cpu"):
        from mmrs.inference.backends.openvino_runtime import OpenVinoBackend

        return OpenVinoBackend(OnnxFile.read(path), FP32 if exact else None)
    from mmrs.inference.backends.onnx_runtime import OnnxBackend

    return OnnxBackend(OnnxFile.read(path), device)


def _is_cpu(device: str | None) -> bool:
    """Importing torch takes seconds, so it is asked only where a GPU's driver is installed."""
    if device not in (None, "auto"):
        return device == "cpu"
    has_driver = shutil.which("nvidia-smi") or os.path.exists("/dev/kfd")
    if not (sys.modules.get("torch") or (has_driver and find_spec("torch"))):
        return True
    from mmrs.devices import choose_device

    return choose_device(device, fall_back=True).type == "cpu"
