"""What runs a network: PyTorch for a checkpoint, and onnxruntime for an exported model."""

from pathlib import Path

from mmrs.errors import UserError
from mmrs.inference.backends.base import Backend


def is_onnx(path: str | Path) -> bool:
    """Its first field is the version of ONNX, whatever the file is called."""
    if not Path(path).is_file():
        return False
    with open(path, "rb") as file:
        return file.read(1) == b"\x08"


def open_backend(
    path: str | Path,
    config: str | Path | None = None,
    device: str | None = None,
    half: bool = False,
    cuda_graphs: bool = False,
) -> Backend:
    """The runner for a checkpoint or an .onnx file."""
    if is_onnx(path):
        if config or half or cuda_graphs:
            raise UserError(
                "An ONNX model runs as it was exported. --config, --half and --cuda-graphs are "
                "for .pth checkpoints."
            )
        from mmrs.inference.backends.onnx_runtime import OnnxBackend

        return OnnxBackend(Path(path), device)
    from mmrs.inference.backends.pytorch import TorchBackend
    from mmrs.models.checkpoints import load_model

    model, card = load_model(path, config)
    return TorchBackend(model, card, device, half, cuda_graphs)
