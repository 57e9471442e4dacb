"""Drawing a whole batch of plans with tensor operations, on the training device."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mmrs.devices import upload
from mmrs.imagery import PAD_VALUE
from mmrs.loading.plans import Plan


def render_batch(
    plans: Sequence[Plan],
    pixels_of: Callable[[Any], Tensor],
    size: int,
    device: torch.device,
    bands: int = 3,
) -> Tensor:
    """Return (B, bands, size, size) in 0-255. `pixels_of` gives (H, W, bands) uint8 on `device`."""

    def on_device(values: Any, dtype: torch.dtype = torch.float32) -> Tensor:
        return upload(torch.as_tensor(np.array(values), dtype=dtype), device)

    collages = [collage for plan in plans for collage in plan.collages]
    side = max(collage.canvas for collage in collages)
    canvases = torch.full(
        (len(collages), side, side, bands), PAD_VALUE, dtype=torch.uint8, device=device
    )
    for canvas, collage in zip(canvases, collages, strict=True):
        collage.paste(canvas, pixels_of, 0, 0, collage.canvas, collage.canvas)

    # Written out, since affine_grid's matrix product would lose pixels under TF32.
    inverses = on_device([_to_unit(side) @ np.linalg.inv(collage.matrix) for collage in collages])
    along_x, along_y, origin = inverses[:, None, None, :2].unbind(-1)
    centres = torch.arange(size, device=device) + 0.5
    grid = along_x * centres[:, None] + along_y * centres[:, None, None] + origin
    centred = canvases.permute(0, 3, 1, 2).float().sub_(PAD_VALUE)
    images = F.grid_sample(centred, grid, align_corners=False).add_(PAD_VALUE)

    if len(collages) > len(plans):
        owners = on_device([i for i, plan in enumerate(plans) for _ in plan.collages], torch.long)
        images *= on_device([collage.weight for collage in collages]).view(-1, 1, 1, 1)
        images = torch.zeros_like(images[: len(plans)]).index_add_(0, owners, images)
    if any((plan.hsv_gains != 1).any() for plan in plans):
        images = _shift_hsv(images, on_device([plan.hsv_gains for plan in plans]))
    return images


def _to_unit(side: int) -> np.ndarray:
    return np.array([[2 / side, 0, -1], [0, 2 / side, -1], [0, 0, 1]])


def _shift_hsv(images: Tensor, gains: Tensor) -> Tensor:
    hue_gain, saturation_gain, value_gain = gains.T[..., None, None]
    red, green, blue = images.unbind(1)
    value = images.amax(1)
    chroma = value - images.amin(1)
    sextant = torch.where(
        value == red,
        green - blue,
        torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma),
    ) / chroma.clamp_min(1e-6)
    sextant = sextant % 6 * hue_gain
    saturation = (chroma / value.clamp_min(1e-6) * saturation_gain).clamp(0, 1)
    value = (value * value_gain).clamp(0, 255)

    phase = (sextant[:, None] + torch.arange(5, 0, -2, device=images.device)[:, None, None]) % 6
    return value[:, None] * (1 - saturation[:, None] * torch.minimum(phase, 4 - phase).clamp(0, 1))
