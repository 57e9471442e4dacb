"""Parameters and FLOPs, in one convention for every model.

Parameters are the trainable ones, with BatchNorm unfused and RepVGG's training branches merged.
FLOPs are twice the multiply-adds of the convolutions; every head that is trained is counted.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from mmyolo.models.layers import RepVGGBlock
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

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


def count(model_cfg: Mapping[str, Any], size: int) -> Complexity:
    """Count a config's `model` for one square image. Only shapes are computed, so it is quick."""
    model = build_detector(model_cfg)
    if size < 1 or size % model.size_divisor:
        raise UserError(f"this model's input size must be a multiple of {model.size_divisor}")
    in_training = _trainable(model)
    for block in [module for module in model.modules() if isinstance(module, RepVGGBlock)]:
        block.switch_to_deploy()
        block.requires_grad_()
    model.train()
    modules: dict[str, ModuleCost] = {}
    counter = _Counter(modules)
    for name, module in model.named_modules():
        modules[name] = layer = ModuleCost(name, type(module).__name__, _trainable(module))
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.eval()  # Batch statistics are refused on a 1x1 map.
        module.register_forward_pre_hook(partial(counter.enter, layer))
        module.register_forward_hook(counter.leave)
    frozen = sum(p.numel() for p in model.parameters() if not p.requires_grad)
    model.to("meta")
    with torch.no_grad(), counter:
        model(torch.empty(1, model.input_channels, size, size, device="meta"), mode="tensor")
    order = {name: rank for rank, name in enumerate(dict.fromkeys(counter.called))}
    blocks = sorted(_blocks(model, ""), key=lambda name: order.get(name, len(order)))
    return Complexity(size, modules, [modules[name] for name in blocks], frozen, in_training)


class _Counter(TorchFunctionMode):
    """Charges each convolution, functional ones too, to the running module and its parents."""

    def __init__(self, modules: Mapping[str, ModuleCost]) -> None:
        super().__init__()
        self.modules = modules
        self.running: list[ModuleCost] = []
        self.called: list[str] = []

    def enter(self, layer: ModuleCost, module: nn.Module, inputs: Any) -> None:
        self.running.append(layer)
        self.called.append(layer.name)

    def leave(self, module: nn.Module, inputs: Any, output: Any) -> None:
        layer = self.running.pop()
        if isinstance(output, Tensor):
            layer.output = tuple(output.shape[1:])

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        if func in (torch.conv1d, torch.conv2d, torch.conv_transpose2d):
            # A transposed convolution applies its kernel once per input value, not per output.
            positions = args[0] if func is torch.conv_transpose2d else result
            gflops = 2 * positions.numel() * args[1].shape[1:].numel() / 1e9
            # By name, since mmdet calls a head's `forward` past its hooks.
            path = self.running[-1].name.split(".")
            for name in {".".join(path[:depth]) for depth in range(len(path) + 1)}:
                self.modules[name].gflops += gflops
        return result


def _trainable(module: nn.Module) -> int:
    return sum(p.numel() for p in module.parameters() if p.requires_grad)


def _blocks(module: nn.Module, prefix: str) -> Iterator[str]:
    for name, child in module.named_children():
        path = prefix + name
        if path in ("backbone", "neck") or isinstance(child, nn.Sequential | nn.ModuleList):
            yield from _blocks(child, f"{path}.")
        elif path != "data_preprocessor" and not isinstance(child, nn.Identity):
            yield path
