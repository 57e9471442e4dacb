"""Any of timm's networks as a backbone."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch.nn.functional as F
from mmengine.model import BaseModule
from mmyolo.registry import MODELS
from torch import Tensor

from mmrs.errors import UserError

from ..stems import stem_convolutions

# What frees a transformer from the input size that it was trained at. Other networks take neither.
_ANY_SIZE: tuple[dict[str, Any], ...] = (
    {"dynamic_img_size": True, "dynamic_img_pad": True},
    {"strict_img_size": False},
    {},
)


@MODELS.register_module()
class TimmBackbone(BaseModule):
    """Gives a map at each of `strides`. Where the network has none, its nearest is resized.

    Args:
        name: A timm model, with or without its weights' tag.
        weights: 'timm' for those that the name stands for, a file, or None to train from scratch.
            Only `init_weights` reads them.
        lr_factor: Its share of the learning rate, if it has weights.
    """

    def __init__(
        self,
        name: str,
        weights: str | None = "timm",
        strides: Sequence[int] = (4, 8, 16, 32),
        lr_factor: float = 0.1,
    ) -> None:
        super().__init__()
        self.name, self.strides = name, tuple(strides)
        self.weights = None if str(weights).lower() == "none" else weights
        self.lr_factor = lr_factor if self.weights else 1.0
        own = create_timm_model(name, features_only=True).feature_info.reduction()
        if len(set(own)) == 1:  # a plain transformer, whose later blocks serve the coarser levels
            self.taken = [
                round(n * (len(own) - 1) / max(len(strides) - 1, 1)) for n in range(len(strides))
            ]
        else:
            self.taken = [
                min(range(len(own)), key=lambda n: (abs(own[n] - s), -n)) for s in strides
            ]
        self.network = self._create()
        channels = self.network.feature_info.channels()
        self.channels = [channels[index] for index in self.taken]

    def _create(self, **options: Any) -> Any:
        for freeing in _ANY_SIZE:
            try:
                return create_timm_model(self.name, features_only=True, **freeing, **options)
            except TypeError:
                continue
        raise UserError(f"timm cannot build {self.name} as a backbone")

    def init_weights(self) -> None:
        if self.weights:
            bands = stem_convolutions(self)[0].in_channels
            pretrained = self._create(weights=self.weights, in_chans=bands)
            self.network.load_state_dict(pretrained.state_dict())

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        maps, outputs = self.network(x), []
        is_channels_last = "NHWC" in str(getattr(self.network, "output_fmt", ""))
        for index, stride in zip(self.taken, self.strides, strict=True):
            level = maps[index].permute(0, 3, 1, 2) if is_channels_last else maps[index]
            size = x.shape[2] // stride, x.shape[3] // stride
            outputs.append(
                level if level.shape[2:] == size else F.interpolate(level, size, mode="bilinear")
            )
        return tuple(outputs)

    def fold(self) -> None:
        """Merge, for inference, the branches of the blocks that timm can reparameterise."""
        from timm.utils import reparameterize_model

        reparameterize_model(self.network, inplace=True)

    def filled(self, parts: dict[str, Any]) -> dict[str, Any]:
        """A detector's other parts, with each setting that is "auto" taken from this backbone."""
        statistics = self.network.pretrained_cfg
        known = {
            **{key: [255 * value for value in statistics[key]] for key in ("mean", "std")},
            "in_channels": self.channels,
            "featmap_strides": list(self.strides),
        }
        return {
            key: self.filled(value)
            if isinstance(value, dict)
            else known.get(key, value)
            if value == "auto"
            else value
            for key, value in parts.items()
        }


def create_timm_model(name: str, weights: str | None = None, **options: Any) -> Any:
    """Builds without a network. `weights` are 'timm', to download the name's own, or a file."""
    import timm

    # A name such as hf-hub:a/b would fetch its description, and a checkpoint can hold any name.
    if not timm.is_model(name):
        raise UserError(f"timm has no model {name!r}: timm.list_models() names them")
    if weights is None:
        return timm.create_model(name, **options)
    overlay = {} if weights == "timm" else {"file": str(Path(weights).expanduser())}
    try:
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)
    except TypeError:
        raise
    except Exception as error:  # The hub's client and each reader have errors of their own.
        raise unloaded(name if weights == "timm" else weights, error) from error


def unloaded(weights: str, error: Exception) -> UserError:
    cause = str(error).strip().partition("\n")[0]
    return UserError(
        f"The backbone's weights, {weights}, did not load ({cause}). Set model.backbone.weights to "
        "a file that holds them or, to train from scratch, which scores far lower, to None."
    )
