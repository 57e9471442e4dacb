"""Muon (Jordan et al., 2024) for convolutional networks."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from mmengine.registry import OPTIMIZERS
from torch import Tensor

# Orthogonalising costs rows^2 x columns. Blocks of rows keep that small beside a batch of four.
BLOCK_ROWS = 128
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
# AdamW's usual step, as a share of the learning rate (Liu et al., 2025), so both can share that.
STEP_RMS = 0.2


@OPTIMIZERS.register_module()
class ConvMuon(torch.optim.AdamW):
    """Steps each 2D convolution's kernel along its orthogonalised Nesterov momentum.

    Every other tensor takes AdamW's step. torch's own Muon takes only matrices, and always
    computes in bfloat16, which many CPUs emulate. Here the runner sets `bfloat16` along with the
    network's precision.
    """

    def __init__(
        self,
        params: Iterable,
        lr: float,
        weight_decay: float,
        momentum: float = 0.95,
        fused: bool = False,
        bfloat16: bool = False,
    ) -> None:
        super().__init__(params, lr=lr, weight_decay=weight_decay, foreach=not fused, fused=fused)
        # Fused AdamW unscales gradients itself, but the kernels need the loss scaler to do that.
        self._step_supports_amp_scaling = False
        self.dtype = torch.bfloat16 if bfloat16 else None
        self.defaults["momentum"] = momentum
        for group in self.param_groups:
            group.setdefault("momentum", momentum)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        every_tensor = [group["params"] for group in self.param_groups]
        try:
            for group, tensors in zip(self.param_groups, every_tensor, strict=True):
                self._step_kernels(
                    [t for t in tensors if t.ndim == 4 and t.grad is not None], group
                )
                group["params"] = [t for t in tensors if t.ndim != 4]
            super().step()
        finally:
            for group, tensors in zip(self.param_groups, every_tensor, strict=True):
                group["params"] = tensors
        return loss

    @torch.no_grad()
    def _step_kernels(self, kernels: list[Any], group: dict[str, Any]) -> None:
        if not kernels:
            return
        for kernel in kernels:
            if not self.state[kernel]:
                # AdamW's `load_state_dict` looks for a step count in every tensor's state.
                self.state[kernel].update(
                    momentum_buffer=torch.zeros_like(kernel), step=torch.zeros(())
                )
        gradients = [kernel.grad for kernel in kernels]
        momenta = [self.state[kernel]["momentum_buffer"] for kernel in kernels]
        torch._foreach_lerp_(momenta, gradients, 1 - group["momentum"])
        ahead = torch._foreach_lerp(gradients, momenta, group["momentum"])

        by_shape = defaultdict(list)
        for index, kernel in enumerate(kernels):
            by_shape[kernel.shape].append(index)
        # Input channels go last, where a channels-last kernel already has them.
        stacks = [
            torch.stack([ahead[index].permute(0, 2, 3, 1) for index in alike])
            for alike in by_shape.values()
        ]
        matrices = [stack.flatten(2) for stack in stacks]
        results = orthogonalised(matrices, kernels[0].is_cuda, self.dtype)
        steps = [
            step
            for result, stack in zip(results, stacks, strict=True)
            for step in result.view(stack.shape).permute(0, 1, 4, 2, 3).unbind()
        ]
        in_order = [kernels[index] for alike in by_shape.values() for index in alike]
        torch._foreach_mul_(in_order, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_add_(in_order, steps, alpha=-group["lr"] * STEP_RMS)


def orthogonalised(
    stacks: Sequence[Tensor], pad: bool = False, dtype: torch.dtype | None = None
) -> list[Tensor]:
    """Each (N, rows, columns) with all singular values about equal, and entries of about unit RMS.

    A matrix with a whole number of blocks of rows is orthogonalised block by block. With `pad`,
    stacks of about one size are filled with zeros, which stay zeros, and share their operations:
    a GPU waits for launches, where a CPU would wait for the extra arithmetic.
    """
    results = [stack.new_empty(stack.shape) for stack in stacks]
    by_size: dict[object, list[tuple[Tensor, Tensor]]] = defaultdict(list)
    for stack, result in zip(stacks, results, strict=True):
        source, target = _wide_blocks(stack), _wide_blocks(result)
        size = _padded_size(*source.shape[1:]) if pad else len(by_size)
        by_size[size].append((source, target))
    for pairs in by_size.values():
        sources, targets = zip(*pairs, strict=True)
        blocks = _newton_schulz(_joined(sources), dtype).split([len(each) for each in sources])
        for block, target in zip(blocks, targets, strict=True):
            rows, columns = target.shape[1:]
            torch.mul(block[:, :rows, :columns], columns**0.5, out=target)
    return results


def _wide_blocks(matrices: Tensor) -> Tensor:
    """A view of the matrices, or of their blocks, that has no more rows than columns."""
    _, rows, columns = matrices.shape
    blocks = matrices.reshape(-1, BLOCK_ROWS, columns) if rows % BLOCK_ROWS == 0 else matrices
    return blocks.mT if blocks.shape[1] > columns else blocks


def _padded_size(rows: int, columns: int) -> tuple[int, int]:
    """A class of sizes: rows in whole blocks, and columns up to 512, 4,096 and so on."""
    return math.ceil(rows / BLOCK_ROWS), math.ceil(math.log2(max(columns, 512)) / 3)


def _joined(stacks: Sequence[Tensor]) -> Tensor:
    if len(stacks) == 1:
        return stacks[0]
    counts, rows, columns = zip(*(stack.shape for stack in stacks), strict=True)
    joined = stacks[0].new_zeros(sum(counts), max(rows), max(columns))
    for place, stack in zip(joined.split(counts), stacks, strict=True):
        place[:, : stack.shape[1], : stack.shape[2]] = stack
    return joined


def _newton_schulz(x: Tensor, dtype: torch.dtype | None) -> Tensor:
    x = (x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)).to(dtype or x.dtype)
    a, b, c = NEWTON_SCHULZ
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
