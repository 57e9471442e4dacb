"""Muon (Jordan et al., 2024) for convolutional networks."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from mmengine.registry import OPTIMIZERS
from torch import Tensor

# Orthogonalising costs rows^2 x columns. Blocks of rows keep that small beside a batch of four.
BLOCK_ROWS = 128
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
# AdamW's usual step, as a share of the rate (Liu et al., 2025), so one rate and decay serve both.
STEP_RMS = 0.2


@OPTIMIZERS.register_module()
class ConvMuon(torch.optim.AdamW):
    """Steps each 2D convolution's kernel along its orthogonalised Nesterov momentum.

    Every other tensor takes AdamW's step. torch's own Muon takes only matrices, and computes in
    bfloat16, which most CPUs emulate.
    """

    def __init__(
        self, params: Iterable, lr: float, weight_decay: float, momentum: float = 0.95
    ) -> None:
        super().__init__(params, lr=lr, weight_decay=weight_decay, foreach=True)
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
        by_shape = defaultdict(list)
        for kernel in kernels:
            by_shape[kernel.shape].append(kernel)
            if not self.state[kernel]:
                # AdamW's `load_state_dict` looks for a step count in every tensor's state.
                self.state[kernel].update(
                    momentum_buffer=torch.zeros_like(kernel), step=torch.zeros(())
                )
        for (outputs, inputs, height, width), alike in by_shape.items():
            gradients = [kernel.grad for kernel in alike]
            momenta = [self.state[kernel]["momentum_buffer"] for kernel in alike]
            torch._foreach_lerp_(momenta, gradients, 1 - group["momentum"])
            ahead = torch._foreach_lerp(gradients, momenta, group["momentum"])
            # Input channels go last, where a channels-last kernel already has them.
            matrices = torch.stack([tensor.permute(0, 2, 3, 1) for tensor in ahead]).flatten(2)
            steps = orthogonalised(matrices).view(-1, outputs, height, width, inputs)
            torch._foreach_mul_(alike, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_add_(
                alike, steps.permute(0, 1, 4, 2, 3).unbind(), alpha=-group["lr"] * STEP_RMS
            )


def orthogonalised(matrices: Tensor) -> Tensor:
    """(N, rows, columns) with all singular values about equal, and entries of about unit RMS.

    A matrix with a whole number of blocks of rows is orthogonalised block by block.
    """
    shape = matrices.shape
    x = matrices.reshape(-1, BLOCK_ROWS, shape[2]) if shape[1] % BLOCK_ROWS == 0 else matrices
    is_tall = x.shape[1] > x.shape[2]
    x = x.mT if is_tall else x
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    a, b, c = NEWTON_SCHULZ
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    x = x * x.shape[2] ** 0.5
    return (x.mT if is_tall else x).reshape(shape)
