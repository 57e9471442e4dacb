"""SCM-YOLO's blocks against their equations, and the network against its layer table."""

from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from mmyolo.registry import MODELS
from scipy.special import expit

from mmrs.models.layers import CBCC, MAGI, MLCA, SPID


def norm_and_silu(norm, x):
    x = F.batch_norm(x, norm.running_mean, norm.running_var, norm.weight, norm.bias, eps=1e-3)
    return x * x.sigmoid()


def mlca(block, x):
    """One image at a time, so that no image can affect another."""
    along_channels, along_cells = (
        c.weight.flatten() for c in (block.global_conv, block.local_conv)
    )
    outputs = []
    for image in x:
        cells = F.adaptive_avg_pool2d(image, 5).numpy()
        global_gate = expit(np.correlate(cells.mean((1, 2)), along_channels, "same"))
        sequence = np.concatenate([cells[:, i, j] for i, j in product(range(5), repeat=2)])
        local_gate = expit(np.correlate(sequence, along_cells, "same")).reshape(5, 5, -1)
        gate = torch.from_numpy(0.5 * local_gate + 0.5 * global_gate).permute(2, 0, 1)
        outputs.append(image * F.adaptive_avg_pool2d(gate, image.shape[1:]))
    return torch.stack(outputs)


@pytest.mark.parametrize("kernel", [1, 3])
def test_spid_equals_space_to_depth_and_a_convolution(scrambled, kernel):
    block, x = scrambled(SPID(3, 5, kernel)), torch.randn(2, 3, 8, 12, dtype=torch.float64)
    depth, weight = x.new_empty(2, 12, 4, 6), x.new_empty(5, 12, kernel, kernel)
    for c, dy, dx in product(range(3), (0, 1), (0, 1)):
        depth[:, 4 * c + 2 * dx + dy] = x[:, c, dy::2, dx::2]
        weight[:, 4 * c + 2 * dx + dy] = block.conv.weight[:, c, dy::2, dx::2]
    assert weight.numel() == block.conv.weight.numel()
    expected = norm_and_silu(block.bn, F.conv2d(depth, weight, padding=kernel // 2))
    torch.testing.assert_close(block(x), expected)


def test_cbcc_equals_its_equation(scrambled):
    block = scrambled(CBCC([2, 3, 1]))
    block.channel_weights[3] = -1
    inputs = [torch.randn(2, n, 4, 4, dtype=torch.float64) for n in (2, 3, 1)]
    by_input, by_channel = (w.numpy().clip(0) for w in (block.block_weights, block.channel_weights))
    by_input, by_channel = (len(w) * w / (w.sum() + 1e-4) for w in (by_input, by_channel))
    joined = np.concatenate([w * x.numpy() for w, x in zip(by_input, inputs, strict=True)], 1)
    np.testing.assert_allclose(block(inputs), by_channel[:, None, None] * joined)


def test_cbcc_starts_as_a_concatenation_and_has_gradients():
    block, inputs = CBCC([192, 192]), [torch.randn(1, 192, 2, 2) for _ in range(2)]
    torch.testing.assert_close(block(inputs), torch.cat(inputs, 1), rtol=1e-4, atol=0)
    block(inputs).square().sum().backward()
    assert all((weights.grad != 0).all() for weights in block.parameters())


@pytest.mark.parametrize("size", [(10, 15), (13, 8), (3, 4), (5, 7), (1, 1)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_mlca_equals_its_definition(scrambled, size, layout):
    block, x = scrambled(MLCA(24)), torch.randn(3, 24, *size, dtype=torch.float64)
    torch.testing.assert_close(block(x.contiguous(memory_format=layout)), mlca(block, x))


def test_mlca_kernel_follows_the_width():
    assert [MLCA(width).local_conv.kernel_size[0] for width in (96, 192, 384)] == [3, 5, 5]


@pytest.mark.parametrize("dilation", [2, 3])
def test_magi_equals_its_equation(scrambled, dilation):
    block, x = scrambled(MAGI(16, dilation)), torch.randn(2, 16, 9, 12, dtype=torch.float64)
    attended = mlca(block.query, x).exp()
    query = 16 * attended / attended.sum(1, keepdim=True)
    key = F.conv2d(x, block.key.conv.weight, padding=dilation, dilation=dilation)
    key = norm_and_silu(block.key.bn, key)
    value = norm_and_silu(block.value.bn, F.conv2d(x, block.value.conv.weight))
    expected = x + (F.conv2d(query * key, block.project.weight) * value).sigmoid()
    torch.testing.assert_close(block(x), expected)


@pytest.mark.parametrize("plugin", ["SimAM", "MLCA", "MAGI"])
def test_plugins_drop_into_a_stock_backbone(plugin):
    settings = dict(type="YOLOv5CSPDarknet", widen_factor=0.125, deepen_factor=0.1)
    plugins = [dict(cfg=dict(type=plugin), stages=(False, False, True, True))]
    stock, extended = MODELS.build(settings), MODELS.build(dict(settings, plugins=plugins))
    assert not extended.load_state_dict(stock.state_dict(), strict=False).unexpected_keys
    x = torch.rand(2, 3, 64, 64)
    before, after = stock(x), extended(x)
    assert after[0].equal(before[0])
    torch.testing.assert_close(after[1], extended.stage3[-1](before[1]))
    assert not after[1].allclose(before[1])


LAYERS = [
    ("backbone.stem", 2, 48, 5_280),
    ("backbone.stage1.0", 4, 96, 166_080),
    ("backbone.stage1.1", 4, 96, 42_048),
    ("backbone.stage2.0", 8, 192, 663_936),
    ("backbone.stage2.1", 8, 192, 352_128),
    ("backbone.stage3.0", 16, 384, 295_680),
    ("backbone.stage3.1", 16, 384, 2_143_488),
    ("backbone.stage3.2", 16, 384, 369_792),
    ("neck.reduce_layers.0", 16, 192, 74_112),
    ("neck.fusions.0", 8, 384, 386),
    ("neck.blocks.0", 8, 192, 203_904),
    ("neck.reduce_layers.1", 8, 96, 18_624),
    ("neck.fusions.1", 4, 192, 194),
    ("neck.blocks.1", 4, 96, 51_264),
    ("neck.downsample_layers.0", 8, 96, 331_968),
    ("neck.fusions.2", 8, 384, 387),
    ("neck.blocks.2", 8, 192, 203_904),
    ("neck.downsample_layers.1", 16, 192, 147_840),
    ("neck.fusions.3", 16, 384, 386),
    ("neck.blocks.3", 16, 384, 665_856),
    ("neck.out_layers.0", 4, 96, 101_766),
    ("neck.out_layers.1", 8, 192, 406_282),
    ("neck.out_layers.2", 16, 384, 1_623_562),
]


def test_layers_equal_the_reconstruction(build, layer_table):
    assert layer_table(build("scm_yolo_aitod"), [row[0] for row in LAYERS]) == LAYERS
