"""MHLDet's blocks against their equations, and the network against the paper's Table 1."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.ndimage import maximum_filter
from scipy.special import expit

from mmrs.models.layers import CACL, PBL, SPPE, VNFE, SimAM


def simam(x):
    result = np.empty(x.shape)
    for index in np.ndindex(*x.shape[:2]):
        plane = x[index].numpy()
        variance = plane.var(ddof=1)
        # The paper's minimal energy, whose reciprocal is a pixel's importance.
        energy = 4 * (variance + 1e-4) / ((plane - plane.mean()) ** 2 + 2 * variance + 2e-4)
        result[index] = plane * expit(1 / energy)
    return torch.from_numpy(result)


def cbl(block, x, stride=1):
    norm = block.bn
    x = F.conv2d(x, block.conv.weight, stride=stride, padding=block.conv.weight.shape[-1] // 2)
    x = F.batch_norm(x, norm.running_mean, norm.running_var, norm.weight, norm.bias, eps=1e-3)
    return torch.where(x > 0, x, 0.1 * x)


def pbl(block, x):
    quarter, x = x.shape[1] // 4, x.clone()
    x[:, :quarter] = F.conv2d(x[:, :quarter], block.partial_conv.weight, padding=1)
    return cbl(block.mix, x)


def vnfe(block, x):
    a = cbl(block.main_conv, x)
    m = pbl(block.main_pbls[0], a)
    y1 = pbl(block.main_pbls[1], m)
    y2 = pbl(block.side_pbl, cbl(block.side_conv, x) + simam(x))
    return cbl(block.final_conv, torch.cat([y1, m, a, y2], 1))


def sppe(block, x):
    u = cbl(block.main_layers, x)
    fields = [
        torch.from_numpy(maximum_filter(u, (1, 1, k, k), mode="nearest")) for k in (25, 13, 5)
    ]
    b1 = cbl(block.fuse_layers, torch.cat([*fields, u], 1))
    b2 = cbl(block.short_layer, x) * pbl(block.gate, x)
    return cbl(block.final_conv, torch.cat([b1, b2], 1))


def cacl(block, x):
    pooled = (x[..., ::2, ::2] + x[..., 1::2, ::2] + x[..., ::2, 1::2] + x[..., 1::2, 1::2]) / 4
    return simam(cbl(block.pooled_conv, pooled)) + cbl(block.strided_conv, x, stride=2)


@pytest.mark.parametrize(
    ("kind", "equation"), [(PBL, pbl), (VNFE, vnfe), (SPPE, sppe), (CACL, cacl)]
)
def test_block_equals_its_equation(scrambled, kind, equation):
    block, x = scrambled(kind(8, 12)), torch.randn(2, 8, 30, 28, dtype=torch.float64)
    torch.testing.assert_close(block(x), equation(block, x))


def test_simam_equals_its_equation():
    x = torch.randn(2, 3, 7, 5, dtype=torch.float64) * 3 + 1
    torch.testing.assert_close(SimAM()(x), simam(x))


def test_simam_survives_one_pixel_and_half_precision():
    assert SimAM()(torch.ones(1, 1, 1, 1)).item() == pytest.approx(expit(0.5))
    x = (torch.randn(1, 2, 64, 64) * 100).half()  # its squares overflow fp16
    torch.testing.assert_close(SimAM()(x), simam(x.double()).half(), rtol=2e-3, atol=1e-3)


def test_cacl_takes_odd_sizes():
    assert CACL(4, 8)(torch.randn(2, 4, 7, 5)).shape == (2, 8, 4, 3)


# Row, module, stride, channels and parameters. Concatenations have no module, and the paper's
# 128 channels in rows 2 and 3 are a misprint.
TABLE_1 = [
    (0, "backbone.stem.0", 2, 32, 928),
    (1, "backbone.stem.1", 4, 64, 18_560),
    (2, "backbone.stage1.0", 4, 64, 31_104),
    (3, "backbone.stage2.0.0", 8, 64, 0),
    (4, "backbone.stage2.0.1", 8, 64, 0),
    (5, "backbone.stage2.1", 8, 128, 115_456),
    (6, "backbone.stage3.0", 16, 128, 0),
    (7, "backbone.stage3.1", 16, 256, 242_432),
    (8, "backbone.stage4.0", 32, 256, 0),
    (9, "backbone.stage4.1", 32, 512, 966_144),
    (10, "neck.reduce_layers.2", 32, 256, 936_448),
    (11, "neck.upsample_layers.0.0", 32, 128, 33_024),
    (12, "neck.upsample_layers.0.1", 16, 128, 0),
    (13, "neck.reduce_layers.1", 16, 128, 33_024),
    (15, "neck.top_down_layers.0", 16, 128, 140_032),
    (16, "neck.upsample_layers.1.0", 16, 64, 8_320),
    (17, "neck.upsample_layers.1.1", 8, 64, 0),
    (18, "neck.reduce_layers.0", 8, 64, 8_320),
    (20, "neck.top_down_layers.1", 8, 64, 35_200),
    (21, "neck.downsample_layers.0", 16, 128, 82_432),
    (23, "neck.bottom_up_layers.0", 16, 128, 140_032),
    (24, "neck.downsample_layers.1", 32, 256, 328_704),
    (26, "neck.bottom_up_layers.1", 32, 256, 558_592),
    (27, "neck.out_layers.0", 8, 128, 73_984),
    (28, "neck.out_layers.1", 16, 256, 295_424),
    (29, "neck.out_layers.2", 32, 512, 1_180_672),
]


def test_layers_equal_table_1(build, layer_table):
    model = build("mhldet_simd")
    assert layer_table(model, [row[1] for row in TABLE_1]) == [row[1:] for row in TABLE_1]
    assert sum(p.numel() for p in model.bbox_head.parameters()) == 55_016


def test_with_every_switch_off_it_is_yolov7_tiny(build):
    switches = ("backbone.simam", "backbone.vnfe", "neck.sppe", "neck.cacl")
    plain = build("mhldet_simd", {f"model.{switch}": False for switch in switches})
    with_simam, baseline = build("mhldet_simam_simd"), build("yolov7_tiny_simd")
    x = torch.rand(2, 3, 64, 64)
    for model in (plain, with_simam):
        model.load_state_dict(baseline.state_dict())
    torch.testing.assert_close(plain(x), baseline(x), rtol=0, atol=0)
    assert not with_simam(x)[0].allclose(baseline(x)[0], atol=0.01)
