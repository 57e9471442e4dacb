"""Teaching a backbone the features of a frozen vision transformer, which needs no labels."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmrs.models.backbones.timm_backbone import create_timm_model
from mmrs.models.precision import full_precision


class Distilling(nn.Module):
    """The loss between a projection of the backbone's maps and the teacher's tokens.

    The teacher sees the middle of an image, enlarged until a token covers a cell of stride 8. At
    the whole image's scale, a car would be a fraction of one token.

    Args:
        teacher: A vision transformer of timm's, downloaded at the first step and never stored.
        channels: Of the backbone's maps at strides 8 and 16 together, and of the teacher's tokens.
        side: Of the part that is taught, in input pixels.
        share: Of each batch. An image costs the teacher as much as it costs the student.
    """

    def __init__(
        self,
        teacher: str,
        channels: tuple[int, int],
        side: int = 128,
        share: float = 0.25,
        weight: float = 5.0,
    ) -> None:
        super().__init__()
        self.teacher_name, self.side, self.share, self.weight = teacher, side, share, weight
        own, taught = channels
        self.projector = nn.Sequential(
            nn.Conv2d(own, taught, 1), nn.GELU(), nn.Conv2d(taught, taught, 1)
        )

    @cached_property
    def teacher(self) -> Any:
        """Cached past `nn.Module`'s registration, so no optimiser or checkpoint meets it."""
        network = create_timm_model(self.teacher_name, "timm", dynamic_img_size=True)
        device = self.projector[0].weight.device
        for block in network.blocks:
            # For so few tokens, a CPU is faster with plain matrix products.
            block.attn.fused_attn = device.type != "cpu"
        return network.eval().requires_grad_(False).to(device)

    def forward(self, images: Tensor, levels: Sequence[Tensor]) -> Tensor:
        """`images` are from 0 to 1, and `levels` are their maps from stride 4 on."""
        count = max(round(self.share * len(images)), 1)
        start = (images.shape[2] - self.side) // 32 * 16

        def middle(maps: Tensor, stride: int) -> Tensor:
            span = slice(start // stride, (start + self.side) // stride)
            return maps[:count, :, span, span]

        fine, coarse = middle(levels[1], 8), middle(levels[2], 16)
        coarse = F.interpolate(coarse, fine.shape[2:], mode="bilinear")
        guessed = self.projector(torch.cat([fine, coarse], 1))
        wanted = self.tokens(middle(images, 1))
        with full_precision(images.device):
            # What all tokens share would be matched by a bias, and teach nothing.
            wanted = wanted.float() - wanted.float().mean((0, 2, 3), keepdim=True)
            distance = 1 - F.cosine_similarity(guessed.float(), wanted).mean()
        return distance * self.weight * len(images)  # the heads sum over a batch

    @torch.no_grad()
    def tokens(self, images: Tensor) -> Tensor:
        side = self.side // 8 * self.teacher.patch_embed.patch_size[0]
        images = F.interpolate(images, side, mode="bicubic")
        mean, std = (
            images.new_tensor(self.teacher.pretrained_cfg[key]).view(-1, 1, 1)
            for key in ("mean", "std")
        )
        return self.teacher.forward_intermediates(
            (images - mean) / std, indices=1, norm=True, intermediates_only=True
        )[0]
