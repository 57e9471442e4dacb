"""The baselines' blocks, where a parameter count would not show a mistake."""

import torch
import torch.nn.functional as F
from mmyolo.registry import MODELS

from mmrs.models.layers.spd import SPDConv
from mmrs.models.layers.yolov10 import SelfAttention


def test_spd_stacks_whole_phases_by_row_first(scrambled):
    block, x = scrambled(SPDConv(3, 5)), torch.randn(2, 3, 6, 8, dtype=torch.float64)
    by_phase = F.pixel_unshuffle(block.conv(x), 2).unflatten(1, (5, 2, 2))  # channel, dy, dx
    torch.testing.assert_close(block(x), by_phase.permute(0, 3, 2, 1, 4, 5).flatten(1, 3))


def test_self_attention_equals_torchs(scrambled):
    block, x = scrambled(SelfAttention(128)), torch.randn(2, 128, 3, 4, dtype=torch.float64)
    query, key, value = block.qkv(x).view(2, 2, 128, 12).mT.split([32, 32, 64], 3)
    attended = F.scaled_dot_product_attention(query, key, value)
    attended, value = (t.mT.reshape(x.shape) for t in (attended, value))
    torch.testing.assert_close(block(x), block.project(attended + block.position(value)))


def test_yolov6_backbone_equals_mmyolos():
    ours, stock = (
        MODELS.build(dict(type=kind, widen_factor=0.25, deepen_factor=0.1)).double()
        for kind in ("ChannelsLastEfficientRep", "YOLOv6EfficientRep")
    )
    ours.load_state_dict(stock.state_dict())
    x = torch.rand(2, 3, 64, 64, dtype=torch.float64)
    torch.testing.assert_close(ours(x), stock(x))
    expected = stock.stem.eval()(x)
    ours.stem.eval().switch_to_deploy()
    torch.testing.assert_close(ours.stem(x), expected)
