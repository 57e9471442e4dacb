"""Choosing the device for any command, and what all work on a device shares."""

import os
import shutil
import subprocess
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor

from mmrs.errors import UserError

Result = TypeVar("Result")

_NO_MEMORY = ("can't allocate memory", "out of memory", "ALLOC_FAILED")
_WHEELS = "https://download.pytorch.org/whl"


class UnusableGpu(UserError):
    """The machine has a GPU, on which the installed PyTorch cannot run."""


def named_devices(name: str | None) -> list[torch.device]:
    """The devices that auto, cpu, cuda or cuda:N stands for. No GPU is opened."""
    name, cpu = str(name or "auto"), [torch.device("cpu")]
    if name == "cpu":
        return cpu
    index = name.removeprefix("cuda:")
    if name not in ("auto", "cuda") and not index.isdecimal():
        raise UserError(f"the device is auto, cpu, cuda or cuda:N, not {name!r}")
    gpus = [torch.device("cuda", number) for number in range(_count_gpus())]
    chosen = gpus[int(index) :][:1] if index.isdecimal() else gpus
    if not chosen and name != "auto":
        raise UserError(
            f"there is no GPU {index if index.isdecimal() else 0}: PyTorch sees {len(gpus)}. "
            "For the CPU, use --device cpu."
        )
    return chosen or cpu


def choose_device(name: str | None, fall_back: bool = False) -> torch.device:
    """This process's device, once a kernel has run on it. Ranks take the GPUs in turn.

    An unusable GPU is an error. With `fall_back`, and no GPU asked for by name, the cause is
    printed and the CPU is used.
    """
    try:
        devices = named_devices(name)
        device = devices[int(os.environ.get("LOCAL_RANK", 0)) % len(devices)]
        if device.type == "cuda":
            _try_a_kernel(device)
    except UnusableGpu as error:
        if not fall_back or name not in (None, "auto"):
            raise UnusableGpu(f"{error} Or pass --device cpu, which is far slower.") from error
        print(f"Using the CPU, since {error}", file=sys.stderr)
        return torch.device("cpu")
    return device


def _count_gpus() -> int:
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return torch.cuda.device_count()
    if torch.cuda.device_count():  # which asks the driver, and so counts what CUDA cannot open
        raise _unusable(str(warned[0].message) if warned else "CUDA does not start")
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not torch.version.cuda and not is_hidden and _driver_version():
        raise _unusable("this build is for the CPU only")
    return 0


def _try_a_kernel(device: torch.device) -> None:
    """A build can open a card that it has no code for."""
    try:
        with naming_memory_settings(f"what else is using {device}"):
            torch.ones(8, device=device).mul(2).sum().item()
    except RuntimeError as error:
        raise _unusable(str(error)) from error


def _driver_version() -> int | None:
    """The major version of NVIDIA's driver, if it runs a GPU here."""
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    major = subprocess.run(query, capture_output=True, text=True).stdout.partition(".")[0]
    return int(major) if major.isdecimal() else None


def _unusable(cause: str) -> UnusableGpu:
    driver = _driver_version()
    # CUDA 11 runs on drivers from 450, CUDA 12 from 525 and CUDA 13 from 580. Builds for 12.6 lack
    # only the newest cards, and those for 13.0 lack the oldest.
    build = "cu118" if driver and driver < 525 else "cu126"
    advice = f"pip install --force-reinstall torch torchvision --index-url {_WHEELS}/{build}"
    if driver is None or driver >= 570:
        advice += " (cu130 for a Blackwell or RTX 50 card, with driver 580 or later)"
    gpu = f"this machine's GPU (driver {driver})" if driver else "this machine's GPU"
    cause = cause.strip().splitlines()[0].partition(". ")[0].rstrip(".")
    return UnusableGpu(
        f"PyTorch {torch.__version__} cannot use {gpu}: {cause}. Install a build that fits it: "
        f"{advice}."
    )


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy to a device without waiting for it, which takes page-locked memory."""
    if device.type == "cuda" and tensor.device.type == "cpu":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@cache
def side_stream(device: torch.device) -> torch.cuda.Stream:
    """The one stream beside the default. Torch reuses freed memory only within its stream."""
    return torch.cuda.Stream(device)


@contextmanager
def _on_side_stream(device: torch.device) -> Iterator[None]:
    usual, side = torch.cuda.current_stream(device), side_stream(device)
    side.wait_stream(usual)
    try:
        with torch.cuda.device(device), torch.cuda.stream(side):
            yield
    finally:
        usual.wait_stream(side)


def warm_up(work: Callable[[], object], device: torch.device) -> None:
    """Run work twice before it is captured, and raise an error if it waits for the device.

    The first run lets cuDNN search for kernels, which a capture forbids. A wait is better found in
    the second, since a capture that fails leaves the allocator of torch before 2.12 half closed.
    """
    usual_mode = torch.cuda.get_sync_debug_mode()
    with _on_side_stream(device):
        work()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that the mode is a prototype
            torch.cuda.set_sync_debug_mode("error")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode(usual_mode)


def capture(
    work: Callable[[], Result], device: torch.device, pool: Any = None
) -> tuple[torch.cuda.CUDAGraph, Result]:
    """Record work as a CUDA graph. Nothing runs, and the result has no values, until a replay."""
    graph = torch.cuda.CUDAGraph()
    with (
        # After a failure, torch's own context would leave the side stream in use.
        _on_side_stream(device),
        # The default mode forbids other threads to allocate, as the one that pins batches does.
        torch.cuda.graph(graph, pool, side_stream(device), capture_error_mode="thread_local"),
    ):
        return graph, work()


@contextmanager
def timing_kernels() -> Iterator[dict[str, float]]:
    """Afterwards the result has the seconds that a GPU spent in each kernel, graphed or not."""
    seconds: dict[str, float] = defaultdict(float)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        yield seconds
        torch.cuda.synchronize()
    for event in profile.events():
        if event.device_type == torch.autograd.DeviceType.CUDA:
            seconds[event.name] += event.device_time_total / 1e6


@contextmanager
def exact_convolutions() -> Iterator[None]:
    """cuDNN rounds to TF32 by default, and differently for each batch size.

    Nor does it search for its fastest kernels here, which takes many seconds for each new shape.
    """
    with ExitStack() as restoring:
        for holder, name, exact in [
            *_precision_flags(),
            (torch.backends.cudnn, "benchmark", False),
        ]:
            if (chosen := getattr(holder, name)) != exact:
                restoring.callback(setattr, holder, name, chosen)
                setattr(holder, name, exact)
        yield


def _precision_flags() -> list[tuple[object, str, object]]:
    """Broadest first: a flag that then still differs was set by name, and is restored as such."""
    backends: Any = torch.backends
    if not hasattr(backends, "fp32_precision"):  # before torch 2.9
        return [(backends.cudnn, "allow_tf32", False), (backends.cuda.matmul, "allow_tf32", False)]
    cudnn, onednn = backends.cudnn, backends.mkldnn
    holders = backends, cudnn, cudnn.conv, backends.cuda.matmul, onednn.conv, onednn.matmul
    return [(holder, "fp32_precision", "ieee") for holder in holders]


@contextmanager
def naming_memory_settings(settings: str = "what else is using the device") -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        is_memory = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if is_memory or any(sign in str(error) for sign in _NO_MEMORY):
            raise UserError(f"out of memory. Lower {settings}.") from error
        raise
