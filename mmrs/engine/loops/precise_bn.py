"""BatchNorm's statistics, for the weights that are saved and scored."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from mmrs.devices import exact_convolutions
from mmrs.loading.training import TrainLoader

# Of an epoch's batches. A forward pass is a third of a step, so a tenth of them adds about 3%.
_SHARE_REPLAYED, _BATCHES_REPLAYED, _MOST_BYTES = 0.1, (8, 50), 2**28
# For a long run's last epoch. From a hundred images, AP50 moves by a point from draw to draw.
_FINAL_IMAGES, _FINAL_SHARE_OF_RUN = 2048, 0.1


def batches_to_replay(batches: int, batch: Tensor) -> int:
    least, most = _BATCHES_REPLAYED
    return max(
        min(max(int(batches * _SHARE_REPLAYED), least), most, _MOST_BYTES // batch.nbytes), 1
    )


def final_batches(loader: TrainLoader) -> Iterator[Tensor]:
    """The pixels of the latest epochs, drawn again."""
    seen = (loader.epoch + 1) * len(loader)
    count = min(_FINAL_IMAGES / loader.batch_size, _FINAL_SHARE_OF_RUN * seen)
    epochs = (replace(loader, epoch=epoch) for epoch in range(loader.epoch, -1, -1))
    return islice((batch["inputs"] for epoch in epochs for batch in epoch), max(int(count), 1))


@contextmanager
def fresh_statistics(
    detector: Any,
    batches: Iterable[Tensor],
    casting: Callable[[], AbstractContextManager] = nullcontext,
) -> Iterator[None]:
    """For a while, give each BatchNorm that trains the statistics of its present inputs.

    Running ones lag behind the weights, and in a short run are mostly their starting values.
    """
    norms = [m for m in detector.train().modules() if isinstance(m, _BatchNorm) and m.training]
    norms = [norm for norm in norms if norm.track_running_stats]
    buffers = [buffer for norm in norms for buffer in norm.buffers()]
    kept, momenta = [buffer.clone() for buffer in buffers], [norm.momentum for norm in norms]
    detector.eval()
    with torch.no_grad(), exact_convolutions(), casting():
        for count, pixels in enumerate(batches if norms else (), 1):
            for norm in norms:
                norm.train().momentum = 1 / count  # a plain mean over the batches
            detector(detector.data_preprocessor({"inputs": pixels})["inputs"], mode="tensor")
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.eval().momentum = momentum
    try:
        yield
    finally:
        for buffer, value in zip(buffers, kept, strict=True):
            buffer.copy_(value)
