"""Choosing the device, joining the other ranks, and using what speed the hardware has."""

import os
import subprocess
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

import torch
from torch import distributed, nn

from mmrs.errors import UserError

Log = Callable[[str], None]


def start_device(name: str, launcher: str, dist_cfg: Mapping[str, Any]) -> torch.device:
    """This process's device. Under a launcher it also joins the process group, by gloo on a CPU."""
    if launcher == "slurm":
        _take_ranks_from_slurm()
    elif launcher not in ("none", "pytorch"):
        raise UserError(f"the launcher is none, pytorch or slurm, not {launcher!r}")
    if launcher != "none" and "RANK" not in os.environ:
        raise UserError(
            "--launcher pytorch needs torchrun: use tools/dist_train.sh or dist_test.sh"
        )

    device = _choose(str(name), 0 if launcher == "none" else int(os.environ["LOCAL_RANK"]))
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if launcher != "none" and not distributed.is_initialized():
        backend = dist_cfg.get("backend", "nccl") if device.type == "cuda" else "gloo"
        timeout = timedelta(seconds=dist_cfg.get("timeout", 1800))
        distributed.init_process_group(backend, timeout=timeout)
    if device.type == "cuda" and name not in ("auto", "cuda") and ranks_on_this_machine() > 1:
        raise UserError(f"ranks cannot share {name}: choose their GPUs with CUDA_VISIBLE_DEVICES")
    return device


def leave_ranks() -> None:
    """Call on every rank once a command has succeeded."""
    if distributed.is_initialized():
        distributed.destroy_process_group()


def _choose(name: str, local_rank: int) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index = str(local_rank) if name in ("auto", "cuda") else name.removeprefix("cuda:")
    if not index.isdecimal():
        raise UserError(f"the device is auto, cpu, cuda or cuda:N, not {name!r}")
    if int(index) >= (count := torch.cuda.device_count()):
        raise UserError(
            f"there is no GPU {index}: PyTorch sees {count}. For the CPU, use --device cpu."
        )
    return torch.device("cuda", int(index))


def _take_ranks_from_slurm() -> None:
    if "SLURM_PROCID" not in os.environ:
        raise UserError("--launcher slurm needs srun: use tools/slurm_train.sh")
    for ours, slurms in (("RANK", "PROCID"), ("WORLD_SIZE", "NTASKS"), ("LOCAL_RANK", "LOCALID")):
        os.environ[ours] = os.environ[f"SLURM_{slurms}"]
    if "MASTER_ADDR" not in os.environ:
        hosts = subprocess.check_output(
            ["scontrol", "show", "hostnames", os.environ["SLURM_NODELIST"]], text=True
        )
        os.environ["MASTER_ADDR"] = hosts.split()[0]
    os.environ.setdefault("MASTER_PORT", "29500")


def ranks_on_this_machine() -> int:
    if not distributed.is_initialized():
        return 1
    per_node = -(-distributed.get_world_size() // int(os.environ.get("SLURM_NNODES", 1)))
    return int(os.environ.get("LOCAL_WORLD_SIZE", per_node))


def usable_workers(wanted: int) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(wanted, max((cores or 1) // ranks_on_this_machine() - 1, 1))


def amp_dtype(amp: bool | str, device: torch.device, log: Log) -> str | None:
    """`amp` is False, True for float16 on a GPU, or the name of a dtype to use on any device."""
    if amp is True and device.type != "cuda":
        log("Mixed precision needs a GPU: training in fp32")
        return None
    if amp not in (False, True, "float16", "bfloat16"):
        raise UserError(f"speed.amp is True, False, float16 or bfloat16, not {amp!r}")
    return "float16" if amp is True else amp or None


def fused_option(
    fused: bool | str, optimizer: str, device: torch.device, log: Log
) -> dict[str, bool]:
    if not fused or (fused == "auto" and device.type != "cpu"):
        return {}
    if optimizer not in ("SGD", "Adam", "AdamW"):
        if fused != "auto":
            log(f"{optimizer} has no fused form: using the plain one")
        return {}
    return {"fused": True}


def compile_network(detector: nn.Module, mode: bool | str, device: torch.device, log: Log) -> None:
    """Compile the backbone and neck in place. The loss has shapes that change with the labels."""
    try:
        torch.compile(lambda x: x.relu() + 1)(torch.ones(8, device=device))
    except Exception as error:  # A missing compiler or Triton surfaces as many types.
        log(f"torch.compile does not work here, so it is off: {str(error).splitlines()[0]}")
        return
    for part in (detector.backbone, detector.neck):
        if isinstance(part, nn.Module):
            part.compile(mode="default" if mode is True else mode, dynamic=False)
