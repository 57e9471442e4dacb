"""What a config's `speed` settings mean on the device at hand."""

import ctypes
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

Log = Callable[[str], None]
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # of glibc's malloc.h
_THREADS_BESIDE_A_GPU = 2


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


@contextmanager
def leaving_cores_to_the_loader(device: torch.device) -> Iterator[None]:
    """Beside a GPU, the host only pins batches. With a thread a core, that stalls the workers."""
    threads = torch.get_num_threads()
    if device.type == "cuda":
        torch.set_num_threads(min(threads, _THREADS_BESIDE_A_GPU))
    try:
        yield
    finally:
        torch.set_num_threads(threads)
