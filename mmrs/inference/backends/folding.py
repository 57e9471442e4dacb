"""Rewriting a trained network into a cheaper one that computes the same function.

SPID needs no rule: it is built as its equivalent strided convolution.
"""

import copy
from typing import Any, TypeVar

import torch
from mmcv.cnn import ConvModule
from mmyolo.models.layers import ImplicitA, ImplicitM, RepVGGBlock
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils.fusion import fuse_conv_bn_eval

from mmrs.models.backbones import TimmBackbone
from mmrs.models.layers import CBCC, Concat
from mmrs.models.layers.mhldet import PBL
from mmrs.models.necks import SCMYOLONeck

Network = TypeVar("Network", bound=nn.Module)


@torch.no_grad()
def fold(model: Network) -> Network:
    """A copy for inference only. A block that no rule knows, a user's own too, stays as it is."""
    model = copy.deepcopy(model).eval()
    for module in list(model.modules()):
        if isinstance(module, RepVGGBlock):
            module.switch_to_deploy()
        elif isinstance(module, SCMYOLONeck):
            _fold_fusion_weights(module)
        elif isinstance(module, PBL):
            _even_out(module)
        elif isinstance(module, TimmBackbone):
            module.fold()
    for module in list(model.modules()):
        if isinstance(module, ConvModule):
            _fold_batch_norm(module)
        for name, child in module.named_children():
            if _is_implicit_conv(child):
                setattr(module, name, _fold_implicit(child))
    return model.eval().requires_grad_(False)


def _fold_batch_norm(block: ConvModule) -> None:
    norm = block.norm
    if (
        isinstance(norm, _BatchNorm)
        and norm.running_mean is not None
        and isinstance(block.conv, nn.Conv2d)
        and block.order.index("norm") == block.order.index("conv") + 1
    ):
        block.conv = fuse_conv_bn_eval(block.conv, norm)
        setattr(block, block.norm_name, nn.Identity())
    if isinstance(getattr(block, "activate", None), nn.LeakyReLU) and block.order[0] == "conv":
        block.activate.inplace = True


def _even_out(block: Any) -> None:
    """With no BatchNorm, the partial convolution outgrows the channels that share its INT8 range.

    The next layer undoes the scaling, which is by powers of two and so rounds nothing.
    """
    weight = block.partial_conv.weight
    gain = weight.flatten(1).norm(dim=1).clamp(min=1).log2().round().exp2()
    weight.div_(gain.view(-1, 1, 1, 1))
    block.mix.conv.weight[:, : len(gain)] *= gain.view(1, -1, 1, 1)


def _fold_fusion_weights(neck: Any) -> None:
    """Each CBCC scales the channels that the next block's two input convolutions read."""
    for site, (fusion, block) in enumerate(zip(neck.fusions, neck.blocks, strict=True)):
        if isinstance(fusion, CBCC):
            for reader in (block.main_conv, block.short_conv):
                reader.conv.weight.mul_(fusion.scales().view(1, -1, 1, 1))
            neck.fusions[site] = Concat()


def _is_implicit_conv(module: nn.Module) -> bool:
    kinds = [type(child) for child in module.children()]
    return isinstance(module, nn.Sequential) and kinds == [ImplicitA, nn.Conv2d, ImplicitM]


def _fold_implicit(layers: Any) -> nn.Conv2d:
    """YOLOv7's m * conv(x + a), for a 1x1 convolution."""
    add, conv, multiply = layers
    conv.bias = nn.Parameter((conv(add.implicit) * multiply.implicit).flatten())
    conv.weight.mul_(multiply.implicit.view(-1, 1, 1, 1))
    return conv
