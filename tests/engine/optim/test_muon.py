import copy

import pytest
import torch
from torch import nn

from mmrs.engine.optim.muon import ConvMuon, orthogonalised


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("shape", [(16, 72), (72, 16), (1, 9), (200, 800)])
def test_orthogonalising_keeps_singular_vectors_and_levels_their_values(shape):
    matrices = torch.randn(2, *shape) * torch.tensor([1e-5, 1e3])[:, None, None]
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    values = left.mT @ orthogonalised([matrices])[0] @ right.mT / max(shape) ** 0.5
    diagonal = values.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(values, diagonal.diag_embed(), atol=1e-3, rtol=0)
    assert ((diagonal > 0.65) & (diagonal < 1.21)).all()


def test_a_wide_layer_is_orthogonalised_in_blocks():
    matrices = torch.randn(1, 256, 300)
    blocks = orthogonalised(matrices.split(128, 1))
    torch.testing.assert_close(
        orthogonalised([matrices])[0], torch.cat(blocks, 1), atol=1e-3, rtol=0
    )


def test_no_gradient_makes_no_step():
    assert not orthogonalised([torch.zeros(1, 4, 8)])[0].any()


def test_padding_stacks_together_changes_only_the_rounding():
    shapes = [(2, 16, 27), (1, 64, 32), (3, 256, 1152), (1, 4, 64), (1, 200, 300), (2, 128, 64)]
    stacks = [torch.randn(shape) * 10.0**power for power, shape in enumerate(shapes, -4)]
    padded, alone = orthogonalised(stacks, pad=True), orthogonalised(stacks)
    torch.testing.assert_close(padded, alone, atol=1e-3, rtol=0)


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="needs torch 2.9")
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("fused", [False, True])
def test_kernels_follow_torchs_muon_and_the_rest_its_adamw(layout, fused):
    shapes = [(8, 4, 3, 3), (8, 4, 3, 3), (24, 6, 1, 1)]
    kernels = [nn.Parameter(torch.randn(shape).to(memory_format=layout)) for shape in shapes]
    ours = [*kernels, nn.Parameter(torch.randn(8)), nn.Parameter(torch.randn(1, 1, 5))]
    theirs = [
        nn.Parameter(t.detach().clone()) for t in (*(k.flatten(1) for k in kernels), *ours[3:])
    ]
    settings = dict(lr=0.1, weight_decay=0.2)
    optimizers = [
        ConvMuon(ours, fused=fused, **settings),
        torch.optim.Muon(theirs[:3], adjust_lr_fn="match_rms_adamw", **settings),
        torch.optim.AdamW(theirs[3:], **settings),
    ]
    for _ in range(5):
        for mine, other in zip(ours, theirs, strict=True):
            mine.grad = torch.randn_like(mine)
            other.grad = mine.grad.reshape(other.shape).clone()
        for optimizer in optimizers:
            optimizer.step()
    for mine, other in zip(ours, theirs, strict=True):
        # Each step moves a weight by 0.02, and torch's rounds to bfloat16.
        tolerance = 4e-3 if mine.ndim == 4 else 1e-6
        torch.testing.assert_close(mine.reshape(other.shape), other, atol=tolerance, rtol=0)


def test_a_kernel_without_a_gradient_stays_as_it_is():
    used, unused = nn.Conv2d(2, 2, 1), nn.Conv2d(2, 2, 1)
    before = copy.deepcopy(unused.state_dict())
    optimizer = ConvMuon([*used.parameters(), *unused.parameters()], lr=0.1, weight_decay=0.1)
    optimizer.step(lambda: used(torch.ones(1, 2, 1, 1)).sum().backward())
    torch.testing.assert_close(unused.state_dict(), before, rtol=0, atol=0)
    assert len(optimizer.param_groups[0]["params"]) == 4
