"""What a config's `speed` settings mean on the device at hand."""

import ctypes
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from mmrs.models.preprocessor import MultiScalePreprocessor

Log = Callable[[str], None]
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # of glibc's malloc.h


def amp_dtype(amp: bool | str, device: torch.device, log: Log) -> str | None:
    """auto and True take the best that the device has. A dtype's name holds on any device."""
    if amp not in ("auto", True):
        return str(amp) if amp else None
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    if cpu_has_bfloat16():
        return "bfloat16"
    if amp is True:
        log("Mixed precision needs a GPU, or a CPU with native bfloat16: training in fp32")
    return None


def cpu_has_bfloat16() -> bool:
    """oneDNN also says yes where it would emulate the type, which is slower than fp32."""
    return torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


@contextmanager
def keeping_freed_memory(device: torch.device) -> Iterator[None]:
    """glibc gives large blocks back to the system, so each step would fault its pages in again."""
    if device.type != "cpu" or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        libc.mallopt(_M_MMAP_MAX, 65536)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**26)
        libc.malloc_trim(0)


def fused_option(fused: bool | str, optimizer: str, log: Log) -> dict[str, bool]:
    if fused and optimizer in ("SGD", "Adam", "AdamW", "ConvMuon"):
        return {"fused": True}
    if fused is True:
        log(f"{optimizer} has no fused form: using the plain one")
    return {}


def compile_network(detector: Any, mode: bool | str, device: torch.device, log: Log) -> None:
    """Compile the backbone and neck in place. The loss has shapes that change with the labels."""
    if isinstance(detector.data_preprocessor, MultiScalePreprocessor):
        log("This model trains at many sizes, so torch.compile is off")
        return
    try:
        torch.compile(lambda x: x.relu() + 1)(torch.ones(8, device=device))
    except Exception as error:  # A missing compiler or Triton surfaces as many types.
        log(f"torch.compile does not work here, so it is off: {str(error).splitlines()[0]}")
        return
    for part in (detector.backbone, detector.neck):
        if isinstance(part, nn.Module):
            _compile_for_training(part, "default" if mode is True else str(mode))


def _compile_for_training(part: nn.Module, mode: str) -> None:
    """Scoring has other shapes, each of which would be compiled again."""
    part.compile(mode=mode, dynamic=False)
    compiled: Any = part._compiled_call_impl

    def call(*args: Any) -> Any:
        return (compiled if part.training else part._call_impl)(*args)

    part._compiled_call_impl = call
