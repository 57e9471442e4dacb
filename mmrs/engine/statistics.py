"""BatchNorm's statistics, for the weights that are saved and scored."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from mmrs.devices import exact_convolutions

# Of an epoch's batches. A forward pass is a third of a step, so a tenth of them adds about 3%.
_SHARE_REPLAYED, _BATCHES_REPLAYED, _MOST_BYTES = 0.1, (8, 50), 2**28


def batches_to_replay(batches: int, batch: Tensor) -> int:
    least, most = _BATCHES_REPLAYED
    return max(
        min(max(int(batches * _SHARE_REPLAYED), least), most, _MOST_BYTES // batch.nbytes), 1
    )


@contextmanager
def fresh_statistics(detector: Any, batches: Sequence[Tensor]) -> Iterator[None]:
    """For a while, give each BatchNorm that trains the statistics of its present inputs.

    Running ones lag behind the weights, and in a short run are mostly their starting values.
    """
    norms = [m for m in detector.train().modules() if isinstance(m, _BatchNorm) and m.training]
    norms = [norm for norm in norms if norm.track_running_stats]
    buffers = [buffer for norm in norms for buffer in norm.buffers()]
    kept, momenta = [buffer.clone() for buffer in buffers], [norm.momentum for norm in norms]
    detector.eval()
    with torch.no_grad(), exact_convolutions():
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
