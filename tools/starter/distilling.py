"""What the starter's second stage adds: a frozen teacher's features, and degraded images."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from mmyolo.registry import MODELS
from torch import Tensor, nn

from mmrs.models.backbones.timm_backbone import create_timm_model
from mmrs.models.detector import OneStageDetector
from mmrs.models.precision import full_precision
from mmrs.models.preprocessor import SteppedPreprocessor


@MODELS.register_module()
class DistillingDetector(OneStageDetector):
    """Without its `projector`, which only training uses, it is a `OneStageDetector`.

    Args:
        teacher: A vision transformer of timm's, downloaded at the first step and never stored.
        channels: Of the backbone's last two levels together, and of the teacher's tokens.
        teacher_size: The side that the teacher sees.
        taught_share: Of each batch. An image costs the teacher as much as it costs the student.
    """

    def __init__(
        self,
        teacher: str,
        channels: tuple[int, int],
        teacher_size: int = 224,
        taught_share: float = 0.25,
        distilling_weight: float = 1.0,
        **parts: Any,
    ) -> None:
        super().__init__(**parts)
        self.teacher_name, self.teacher_size = teacher, teacher_size
        self.taught_share, self.distilling_weight = taught_share, distilling_weight
        own, taught = channels
        self.projector = nn.Sequential(
            nn.Conv2d(own, taught, 1), nn.GELU(), nn.Conv2d(taught, taught, 1)
        )

    @cached_property
    def teacher(self) -> Any:
        """Cached past `nn.Module`'s registration, so no optimiser or checkpoint meets it."""
        network = create_timm_model(self.teacher_name, "timm", dynamic_img_size=True)
        return network.eval().requires_grad_(False).to(self.data_preprocessor.mean.device)

    def loss(self, batch_inputs: Tensor, batch_data_samples: Mapping | list) -> dict:
        self._check_size(batch_inputs)
        levels = self.backbone(batch_inputs)
        outputs = self.bbox_head(self.neck(levels))
        count = max(round(self.taught_share * len(batch_inputs)), 1)
        fine, coarse = (level[:count] for level in levels[-2:])
        guessed = self.projector(torch.cat([fine, F.interpolate(coarse, fine.shape[2:])], 1))
        wanted = self.teacher_features(batch_inputs[:count])
        with full_precision(batch_inputs.device):
            guessed = F.interpolate(guessed.float(), wanted.shape[2:], mode="bilinear")
            # What all tokens share would be matched by a bias, and teach nothing.
            wanted = wanted.float() - wanted.float().mean((0, 2, 3), keepdim=True)
            distance = 1 - F.cosine_similarity(guessed, wanted).mean()
        return {
            **self.head_loss(outputs, batch_inputs, batch_data_samples),
            # The heads sum over a batch.
            "loss_distilling": distance * self.distilling_weight * len(batch_inputs),
        }

    @torch.no_grad()
    def teacher_features(self, inputs: Tensor) -> Tensor:
        pixels = (inputs * self.data_preprocessor.std + self.data_preprocessor.mean) / 255
        pixels = F.interpolate(pixels, self.teacher_size, mode="bilinear", antialias=True)
        mean, std = (
            pixels.new_tensor(self.teacher.pretrained_cfg[key]).view(-1, 1, 1)
            for key in ("mean", "std")
        )
        return self.teacher.forward_intermediates(
            (pixels - mean) / std, indices=1, norm=True, intermediates_only=True
        )[0]


@MODELS.register_module()
class DegradingPreprocessor(SteppedPreprocessor):
    """Also gives some training images a poorer sensor's blur, haze, lack of colour or noise."""

    def forward(self, data: dict, training: bool = False) -> dict:
        data = super().forward(data, training)
        if not training:
            return data
        rng = self.next_draws()
        noise = torch.Generator().manual_seed(rng.getrandbits(32))
        for image in data["inputs"].split(1):
            if rng.random() < 0.3:
                scale = rng.uniform(0.45, 0.9)
                coarse = F.interpolate(image, scale_factor=scale, mode="bilinear", antialias=True)
                image.copy_(F.interpolate(coarse, image.shape[2:], mode="bilinear"))
            if rng.random() < 0.3:
                image.lerp_(image.mean(), rng.uniform(-0.3, 0.5))
            if rng.random() < 0.1:
                image.copy_(image.mean(1, keepdim=True))
            if rng.random() < 0.2:
                grain = torch.randn(image.shape[2:], generator=noise).to(image.device)
                image.add_(grain * (rng.uniform(0, 10) / self.std))
        return data
