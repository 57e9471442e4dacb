"""Joining the other ranks of a run, and sharing a machine with them."""

import os
import subprocess
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

import torch
from mmengine.dist import broadcast_object_list, is_main_process
from torch import distributed

from mmrs.cores import usable_cores
from mmrs.devices import choose_device, named_devices
from mmrs.errors import UserError

# One worker draws about 70 mosaics of 1024 px a second, and a replayed step may take 500.
_AUTO_WORKERS = {"cuda": 14, "cpu": 8}


def start_device(name: str, launcher: str, dist_cfg: Mapping[str, Any]) -> torch.device:
    """This process's device. Several ranks also join their process group, by gloo on a CPU."""
    if launcher == "slurm":
        _take_ranks_from_slurm()
    if launcher != "none" and "RANK" not in os.environ:
        raise UserError(
            "--launcher pytorch needs torchrun: use tools/dist_train.sh or dist_test.sh"
        )

    device = choose_device(name)
    has_ranks = launcher != "none" and int(os.environ["WORLD_SIZE"]) > 1
    if device.type == "cuda":
        if has_ranks and int(os.environ["LOCAL_RANK"]) >= (gpus := len(named_devices(name))):
            raise UserError(
                f"each rank needs a GPU of its own, and the device {name} has {gpus}. Start fewer "
                "ranks, and choose their GPUs with CUDA_VISIBLE_DEVICES."
            )
        torch.cuda.set_device(device)
    if has_ranks and not distributed.is_initialized():
        backend = dist_cfg.get("backend", "nccl") if device.type == "cuda" else "gloo"
        timeout = timedelta(seconds=dist_cfg.get("timeout", 1800))
        distributed.init_process_group(backend, timeout=timeout)
    return device


def from_first_rank(decide: Callable[[], Any]) -> Any:
    """Let the first rank decide, and give every rank its answer or its refusal."""
    outcome: list[Any] = [None]
    if is_main_process():
        try:
            outcome = [decide()]
        except UserError as error:
            outcome = [error]
    broadcast_object_list(outcome)
    if isinstance(outcome[0], UserError):
        raise outcome[0]
    return outcome[0]


def leave_ranks() -> bool:
    """Call on every rank once a command has succeeded. Returns whether this was the first."""
    was_first = is_main_process()
    if distributed.is_initialized():
        distributed.destroy_process_group()
    return was_first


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


def usable_workers(wanted: int | str, device: torch.device, cores: int | None = None) -> int:
    """How many workers a loader gets, of `cores` or else of this rank's share of the machine."""
    if isinstance(wanted, str):
        wanted = _AUTO_WORKERS[device.type]
    return min(wanted, max((cores or usable_cores() // ranks_on_this_machine()) - 1, 1))
