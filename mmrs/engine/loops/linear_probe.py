"""Fitting new classes' rows of the head to the starting weights' features, before training.

A new row misses every object. Left to training, that error would first pull on all the layers
beneath it, and spoil what they had learned (Kumar et al., 2022).
"""

import copy
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import cycle, islice
from typing import Any

import torch
from torch import Tensor

from mmrs.loading.training import Batch, TrainLoader

# The features of this many batches take about as much memory as one training step does.
MOST_BATCHES, IMAGES = 32, 128
STEPS, RATE = 400, 0.05
# A short run gets a shorter fit, which would otherwise take as long as its training.
_STEPS_OF_RUN, _LEAST_STEPS, _STEPS_A_BATCH = 0.6, 100, 10
# Towards the starting rows. Adam would drive a class or level with no object down without end.
PULL = 1e-3


def fit_class_rows(detector: Any, loader: TrainLoader, labels: Sequence[int]) -> None:
    """Change only these classes' rows of an `AnchorFreeHead`."""
    model = copy.deepcopy(detector).train().requires_grad_(False)
    run = len(loader) * loader.max_epochs
    steps = min(max(round(_STEPS_OF_RUN * run), _LEAST_STEPS), STEPS)
    count = min(max(IMAGES // loader.batch_size, 1), MOST_BATCHES, steps // _STEPS_A_BATCH)
    with closing(_batches(loader)) as batches:
        seen = [_features_of(model, batch) for batch in islice(batches, count)]

    head = model.bbox_head
    rows = list(head.head_module.class_preds.requires_grad_().parameters())
    first = [tensor.detach().clone() for tensor in rows]
    optimizer = torch.optim.Adam(rows, betas=(0.9, 0.95))
    for step, (features, blank, samples) in zip(range(steps), cycle(seen)):
        optimizer.param_groups[0]["lr"] = RATE * (1 - step / steps)
        error = model.head_loss(head(features), blank, samples)["loss_cls"] / loader.batch_size
        drift = sum((now - then).square().sum() for now, then in zip(rows, first, strict=True))
        optimizer.zero_grad()
        (error + PULL / 2 * drift).backward()
        optimizer.step()

    own = detector.bbox_head.head_module.class_preds.parameters()
    for tensor, fitted in zip(own, rows, strict=True):
        tensor.data[labels] = fitted.data[labels]


def _batches(loader: TrainLoader) -> Generator[Batch, None, None]:
    for epoch in range(loader.max_epochs):
        yield from replace(loader, epoch=epoch)


def _features_of(model: Any, batch: Batch) -> tuple[Sequence[Tensor], Tensor, Any]:
    """Return a batch's features, a stand-in of the inputs' shape and device, and the labels."""
    batch = model.data_preprocessor(batch, training=True)
    inputs = batch["inputs"]
    return model.extract_feat(inputs), inputs.new_zeros(()).expand_as(inputs), batch["data_samples"]
