"""mmdet's ResNet, started from ImageNet weights that come from a model hub or a file."""

from pathlib import Path
from typing import Any

from mmdet.models.backbones import ResNet
from mmyolo.registry import MODELS
from torch import Tensor

from mmrs.errors import UserError

from ..stems import filters_for
from .timm_backbone import create_timm_model, unloaded

_OPTIONS = (
    "Set model.backbone.weights to a timm model on the Hugging Face hub, or to a file of timm's or "
    "torchvision's weights. To train from scratch, which scores far lower, use the config whose "
    "name has _scratch in it, or --cfg-options model.backbone.weights=None."
)


@MODELS.register_module()
class PretrainedResNet(ResNet):
    """A PyTorch-style ResNet for RGB input with ImageNet's normalisation.

    Args:
        weights: A hub name such as `timm/resnet50.tv_in1k`, or a `.safetensors` or `.pth` file.
            Only `init_weights` reads it. The stem, the first stage and all BatchNorm statistics
            are then frozen. None trains from scratch, with nothing frozen.
        train_norms: Whether BatchNorm's scales and shifts train when there are weights.
    """

    def __init__(
        self, weights: str | None, depth: int = 50, train_norms: bool = True, **kwargs: Any
    ) -> None:
        # mmengine's --cfg-options passes "none" on as text.
        self.weights = None if str(weights).lower() == "none" else weights
        pretrained = self.weights is not None
        settings = {
            "frozen_stages": 1 if pretrained else -1,
            "norm_eval": pretrained,
            "norm_cfg": {"type": "BN", "requires_grad": train_norms or not pretrained},
        }
        super().__init__(depth, style="pytorch", **{**settings, **kwargs})

    def init_weights(self) -> None:
        if self.weights is None:
            super().init_weights()
            return
        state = _read(str(self.weights))
        if self.conv1.in_channels != 3 and "conv1.weight" in state:
            state["conv1.weight"] = filters_for(
                state["conv1.weight"], 3, [None] * self.conv1.in_channels
            )
        wanted = {k: v for k, v in self.state_dict().items() if "num_batches_tracked" not in k}
        for name, tensor in wanted.items():
            if getattr(state.get(name), "shape", None) != tensor.shape:
                raise UserError(
                    f"{self.weights} does not hold a ResNet-{self.depth}: it has no {name} of "
                    f"shape {tuple(tensor.shape)}. {_OPTIONS}"
                )
        self.load_state_dict({name: state[name] for name in wanted}, strict=False)
        self.is_init = True

    def _load_from_state_dict(self, state: dict, prefix: str, *args: Any, **kwargs: Any) -> None:
        # Here, so that it also sees a whole detector's checkpoint, such as mmdet's FCOS.
        stem = [
            state.get(prefix + key) for key in ("conv1.weight", "bn1.weight", "bn1.running_var")
        ]
        if self.weights and all(tensor is not None for tensor in stem) and _is_caffe_style(*stem):
            raise UserError(
                "These are a Caffe-style ResNet's weights, which expect other strides and BGR "
                f"pixels of 0 to 255. {_OPTIONS}"
            )
        super()._load_from_state_dict(state, prefix, *args, **kwargs)


def _read(weights: str) -> dict[str, Tensor]:
    from timm.models import load_state_dict

    path = Path(weights).expanduser()
    if not path.exists() and not path.suffix.endswith(("safetensors", "pth", "pt", "bin")):
        return create_timm_model(weights.removeprefix("timm/"), "timm").state_dict()
    try:
        return load_state_dict(str(path), weights_only=True)
    except Exception as error:  # Each reader has errors of its own.
        raise unloaded(weights, error) from error


def _is_caffe_style(filters: Any, scales: Any, variances: Any) -> bool:
    """Such weights have the same names and shapes, but the stem's statistics give them away."""
    # Detectron folds the statistics into the scales. Where they are kept, pixels of variance
    # under 2 cannot give a filter a variance above twice its size times its squared norm.
    folded = (variances == 1).all() and (scales != 1).any()
    limit = 2 * filters[0].numel() * filters.float().square().sum()
    return bool(folded or variances.float().sum() > limit)
