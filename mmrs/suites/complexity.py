"""Parameters and FLOPs, in one convention for every model.

Parameters are all of them, with BatchNorm unfused and RepVGG's training branches merged. FLOPs are
those of torch's own counter, for a prediction: convolutions, linear layers and matrix products.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torchvision  # noqa: F401  (defines the deformable convolution)
from mmyolo.models.layers import RepVGGBlock
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from mmrs.engine.stopping import naming_bad_settings
from mmrs.errors import UserError
from mmrs.models.detector import build_detector


@dataclass
class ModuleCost:
    """`output` is (channels, height, width) where the layer gives one feature map."""

    name: str
    type: str
    params: int
    gflops: float = 0.0
    output: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Complexity:
    """`modules` holds every module by name, the model as ''. `layers` are its blocks, as run."""

    size: int
    modules: Mapping[str, ModuleCost]
    layers: list[ModuleCost]
    frozen_params: int
    params_in_training: int

    @property
    def params(self) -> int:
        return self.modules[""].params

    @property
    def gflops(self) -> float:
        return self.modules[""].gflops


def count(model_cfg: Mapping[str, Any], size: int, as_papers: bool = False) -> Complexity:
    """Count a config's `model` for one square image. Only shapes are computed, so it is quick.

    The two papers count only trainable parameters and convolutions, in every head that is trained.
    """
    with naming_bad_settings():
        model = build_detector(model_cfg)
    if size < 1 or size % model.size_divisor:
        raise UserError(f"this model's input size must be a multiple of {model.size_divisor}")

    def parameters(module: nn.Module) -> int:
        return sum(p.numel() for p in module.parameters() if p.requires_grad or not as_papers)

    in_training = parameters(model.train())  # which is when upstream freezes its stages
    for block in [module for module in model.modules() if isinstance(module, RepVGGBlock)]:
        is_trained = any(p.requires_grad for p in block.parameters())
        block.switch_to_deploy()
        block.requires_grad_(is_trained)
    modules: dict[str, ModuleCost] = {}
    counter = _Counter(modules, as_papers)
    model.train(as_papers)
    for name, module in model.named_modules():
        modules[name] = layer = ModuleCost(name, type(module).__name__, parameters(module))
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.eval()  # Batch statistics are refused on a 1x1 map.
        module.register_forward_pre_hook(partial(counter.enter, layer))
        module.register_forward_hook(counter.leave)
    frozen = sum(p.numel() for p in model.parameters() if not p.requires_grad)
    model.to("meta").requires_grad_(False)
    with torch.no_grad(), counter.flops:
        model(torch.empty(1, model.input_channels, size, size, device="meta"), mode="tensor")
    order = {name: rank for rank, name in enumerate(dict.fromkeys(counter.called))}
    blocks = sorted(_blocks(model, ""), key=lambda name: order.get(name, len(order)))
    return Complexity(size, modules, [modules[name] for name in blocks], frozen, in_training)


class _Counter:
    """Charges what torch counts to the running module and its parents."""

    def __init__(self, modules: Mapping[str, ModuleCost], only_convolutions: bool) -> None:
        self.modules, self.only_convolutions = modules, only_convolutions
        deformable = {torch.ops.torchvision.deform_conv2d: _deformable_flops}
        self.flops = FlopCounterMode(display=False, custom_mapping=deformable)
        self.charged = 0
        self.running: list[ModuleCost] = []
        self.called: list[str] = []

    def enter(self, layer: ModuleCost, module: nn.Module, inputs: Any) -> None:
        self._charge()
        self.running.append(layer)
        self.called.append(layer.name)

    def leave(self, module: nn.Module, inputs: Any, output: Any) -> None:
        self._charge()
        layer = self.running.pop()
        if isinstance(output, Tensor):
            layer.output = tuple(output.shape[1:])

    def _charge(self) -> None:
        counts = self.flops.flop_counts["Global"].items()
        total = sum(n for op, n in counts if not self.only_convolutions or "aten.conv" in str(op))
        # By name, since mmdet calls a head's `forward` past its hooks.
        path = self.running[-1].name.split(".") if self.running else []
        for name in {".".join(path[:depth]) for depth in range(len(path) + 1)}:
            self.modules[name].gflops += (total - self.charged) / 1e9
        self.charged = total


def _deformable_flops(image: Any, kernel: Any, *args: Any, out_shape: Any, **kwargs: Any) -> int:
    return 2 * math.prod(out_shape) * math.prod(kernel[1:])


def _blocks(module: nn.Module, prefix: str) -> Iterator[str]:
    for name, child in module.named_children():
        path = prefix + name
        if path in ("backbone", "neck") or isinstance(child, nn.Sequential | nn.ModuleList):
            yield from _blocks(child, f"{path}.")
        elif path != "data_preprocessor" and not isinstance(child, nn.Identity):
            yield path
