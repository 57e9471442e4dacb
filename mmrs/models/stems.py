"""A network's first layer, for another number of bands than three."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mmrs.errors import UserError


def stem_convolutions(backbone: nn.Module) -> list[nn.Conv2d]:
    """Return the layers that read the image. RepVGG has two, and Focus reads four pixels."""
    parts = (
        [m for m in part.modules() if isinstance(m, nn.Conv2d)] for part in backbone.children()
    )
    convs = next(filter(None, parts), [])
    return convs[: 2 if hasattr(getattr(backbone, "stem", None), "rbr_1x1") else 1]


def widen_stem(backbone: nn.Module, channels: int) -> None:
    convs = stem_convolutions(backbone)
    if not convs or convs[0].in_channels % 3 or convs[0].groups != 1:
        raise UserError(f"{type(backbone).__name__} reads three bands: choose them with --bands.")
    for conv in convs:
        weight = filters_for(conv.weight.detach(), 3, [None] * channels)
        conv.weight = nn.Parameter(weight, conv.weight.requires_grad)
        conv.in_channels = weight.shape[1]


def filters_for(weight: Tensor, had: int, sources: Sequence[int | None]) -> Tensor:
    """A first layer's filters for new bands, each of which is one of the `had` old ones, or None.

    A new band starts from the mean filter. All are scaled so that grey gives the same response.
    """
    old = weight.unflatten(1, (-1, had))
    planes = [old.mean(2) if source is None else old[:, :, source] for source in sources]
    return torch.stack(planes, 2).flatten(1, 2) * (had / len(sources))
