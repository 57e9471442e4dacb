"""Fused regions, traced as for a GPU but run by torch's own kernels."""

import copy
from functools import partial

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from mmrs.engine.compiling import compiled
from mmrs.models import build_detector
from mmrs.settings import load_config, model_settings

pytestmark = pytest.mark.slow


@pytest.fixture
def counter(monkeypatch):
    torch._dynamo.reset()
    counter = CompileCounterWithBackend("aot_eager")
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=counter, fullgraph=True))
    return counter


def test_regions_keep_the_mathematics_and_compile_once_for_each_shape(counter):
    plain = build_detector(model_settings(load_config("mhldet_simd"))).double().train()
    fused, images = copy.deepcopy(plain), torch.rand(2, 3, 64, 64, dtype=torch.float64)
    shapes, hooked = set(), []
    for module in plain.modules():
        if type(module).__name__ in ("BatchNorm2d", "SimAM"):
            module.register_forward_pre_hook(lambda m, x: shapes.add((type(m), x[0].shape)))

    def step(model):
        sum(level.square().sum() for level in model(images, mode="tensor")).backward()

    with compiled(fused, "regions", torch.device("cpu"), pytest.fail):
        for model in (plain, fused, plain, fused):
            step(model)
        # More than dynamo's usual limit, and one more for the probe of the compiler.
        assert counter.frame_count == len(shapes) + 1 > 9
        torch.testing.assert_close(fused.state_dict(), plain.state_dict())
        torch.testing.assert_close(*([p.grad for p in m.parameters()] for m in (fused, plain)))

        norm = next(m for m in fused.modules() if isinstance(m, torch.nn.BatchNorm2d))
        norm.register_forward_hook(lambda *_: hooked.append(1))
        step(fused)
        fused.eval()(images[:1], mode="tensor")
        assert len(hooked) == 2 and counter.frame_count == len(shapes) + 1
    assert not any(module._compiled_call_impl for module in fused.modules())
