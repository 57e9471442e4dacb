"""The batch and length of a run that has no config, by what its device can afford."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmrs.datasets import LabelledData
from mmrs.datasets.scale import Budget, share_of_budget
from mmrs.evaluation.thresholds import ENOUGH_TO_COMPARE
from mmrs.loading.sources import TrainingViews
from mmrs.models.detector import build_detector

MOST_EPOCHS = 300
# Each epoch ends with a checkpoint, so a few images are repeated until they are worth one.
_LEAST_EPOCH, _FEWEST_EPOCHS = 100, 4
_PATIENCE = 0.5  # of a run. Less would stop it before its falling learning rate could help.
_PROBED_SIDE = 128
# Beside the activations, a step holds gradients, cuDNN's workspace and the allocator's slack.
_PEAK_PER_ACTIVATION = 1.5
_FIXED_BYTES = 1.5 * 2**30  # the CUDA context, weights, optimiser state and replayed batches


def plan_length(
    data: LabelledData, views: TrainingViews, budget: Budget, given: Mapping[str, Any]
) -> dict[str, Any]:
    """A number of epochs that the user gave is run as it is, to the end."""
    repeats, share = 1, share_of_budget(data) if given.get("weights") != "none" else 1
    samples = np.clip(budget.epochs * len(views), *(share * np.array(budget.samples)))
    plan: dict[str, Any] = {}
    if "train_cfg.max_epochs" not in given:
        repeats = math.ceil(min(_LEAST_EPOCH, samples / _FEWEST_EPOCHS) / len(views))
        plan = {"repeats": repeats, "train_cfg.patience": _PATIENCE}
    length = repeats * len(views)
    epochs = min(math.ceil(samples / length), MOST_EPOCHS)
    labels = sum(len(r.counted) for name in data.roles.val for r in data.splits.get(name, ()))
    if plan and labels < ENOUGH_TO_COMPARE:
        plan["train_cfg.val_interval"] = epochs
    batch = given.get("train_dataloader.batch_size") or max(min(budget.batch, length // 4), 2)
    return plan | {"train_dataloader.batch_size": batch, "train_cfg.max_epochs": epochs}


def activation_bytes(model_cfg: Mapping, side: int, half: bool) -> float:
    """What the network keeps of one image for its backward pass, from a small one on the CPU."""
    with torch.random.fork_rng([]):
        model = build_detector(model_cfg).train()
    weights = {tensor.data_ptr() for tensor in model.state_dict().values()}
    sizes: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in weights:
            sizes[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model(torch.zeros(1, model.input_channels, _PROBED_SIDE, _PROBED_SIDE), mode="tensor")
    return sum(sizes.values()) * (side / _PROBED_SIDE) ** 2 / (2 if half else 1)


def largest_batch(model_cfg: Mapping, side: int, half: bool, device: torch.device) -> int:
    """Fit the batch to the GPU's whole memory, on which all ranks and a resumed run agree."""
    room = torch.cuda.get_device_properties(device).total_memory - _FIXED_BYTES
    return int(room / (_PEAK_PER_ACTIVATION * activation_bytes(model_cfg, side, half)))
