"""Parameter groups, and the optimiser step with its mixed precision and accumulation."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from mmengine.optim import DefaultOptimWrapperConstructor, OptimWrapper
from mmengine.registry import OPTIM_WRAPPER_CONSTRUCTORS, OPTIM_WRAPPERS, OPTIMIZERS
from torch import Tensor, nn

from mmrs.errors import UserError


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class DecayGroupsConstructor(DefaultOptimWrapperConstructor):
    """Puts every trainable tensor, whatever its name, in one of three groups.

    Kernels decay. Biases do not, and have their own warm-up. Nor do the rest, such as norms'
    scales, implicit vectors and fusion weights. A backbone with an `lr_factor` gets three more.
    """

    def __call__(self, model: nn.Module) -> OptimWrapper:
        if self.paramwise_cfg:
            raise UserError("optim_wrapper.paramwise_cfg needs DefaultOptimWrapperConstructor")
        kernels, others, biases = [], [], []
        for name, tensor in model.named_parameters():
            if not tensor.requires_grad:
                continue
            if name.endswith("bias"):
                biases.append(tensor)
            elif name.endswith("weight") and tensor.ndim > 1:
                kernels.append(tensor)
            else:
                others.append(tensor)
        groups: list[dict[str, Any]] = [
            {"params": kernels},
            {"params": others, "weight_decay": 0.0},
            {"params": biases, "weight_decay": 0.0, "holds_biases": True},
        ]
        backbone = getattr(getattr(model, "module", model), "backbone", None)
        if backbone is not None and (factor := getattr(backbone, "lr_factor", 1)) != 1:
            slow, rate = set(backbone.parameters()), self.optimizer_cfg["lr"] * factor
            groups = [
                {**group, "params": [p for p in group["params"] if (p in slow) == is_slow]}
                | ({"lr": rate} if is_slow else {})
                for is_slow in (False, True)
                for group in groups
            ]
        optimizer = OPTIMIZERS.build({**self.optimizer_cfg, "params": groups})
        return OPTIM_WRAPPERS.build(self.optim_wrapper_cfg, default_args={"optimizer": optimizer})


@OPTIM_WRAPPERS.register_module()
class SummingOptimWrapper(OptimWrapper):
    """A step that waits on nothing, and sums gradients where mmengine's would average them.

    YOLO's losses are sums over the batch, so summed gradients equal those of one large batch.

    Args:
        nominal_batch: Accumulate to about this many images a step. None steps on every batch.
        total_batch: Images in one batch over all ranks; the runner fills it in.
        amp_dtype: What to autocast to, or None for fp32; the runner fills it in.
    """

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        nominal_batch: int | None = None,
        total_batch: int = 1,
        amp_dtype: str | None = None,
        clip_grad: dict | None = None,
    ) -> None:
        super().__init__(optimizer, clip_grad=clip_grad)
        self.base_param_settings = None
        self.batches_per_step = max(round((nominal_batch or 1) / total_batch), 1)
        if nominal_batch:
            for group in optimizer.param_groups:
                group["weight_decay"] *= self.batches_per_step * total_batch / nominal_batch
        self.amp_dtype = amp_dtype and getattr(torch, amp_dtype)
        self.device_type = optimizer.param_groups[0]["params"][0].device.type
        self.scaler = torch.amp.GradScaler(self.device_type, enabled=amp_dtype == "float16")
        self.step_is_due = True
        if self.scaler.is_enabled() and isinstance(optimizer, torch.optim.SGD):
            # Fused SGD leaves its momentum uninitialised if the first step overflows, as most do.
            for tensor in (p for group in optimizer.param_groups for p in group["params"]):
                optimizer.state[tensor]["momentum_buffer"] = torch.zeros_like(tensor)

    def start_batch(self, index: int, batches_in_epoch: int) -> None:
        """The last batch of an epoch always steps, so no gradient crosses a checkpoint."""
        self.step_is_due = (index + 1) % self.batches_per_step == 0 or index + 1 == batches_in_epoch

    def should_update(self) -> bool:
        return self.step_is_due

    should_sync = should_update

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        casting = (
            torch.autocast(self.device_type, self.amp_dtype) if self.amp_dtype else nullcontext()
        )
        with super().optim_context(model), casting:
            yield

    def backward(self, loss: Tensor, **kwargs: Any) -> None:
        self.scaler.scale(loss).backward(**kwargs)

    def step(self, **kwargs: Any) -> None:
        if self.clip_grad_kwargs:
            self.scaler.unscale_(self.optimizer)
            # Upstream also logs the norm, which waits for the device.
            tensors = [p for group in self.optimizer.param_groups for p in group["params"]]
            self.clip_func(tensors, **self.clip_grad_kwargs)
        self.scaler.step(self.optimizer, **kwargs)
        self.scaler.update()

    def state_dict(self) -> dict[str, Any]:
        return {"state": self.optimizer.state_dict()["state"], "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Rates come from the config and the schedule, so only the moments are restored."""
        self.optimizer.load_state_dict(
            {**self.optimizer.state_dict(), "state": state_dict["state"]}
        )
        # A fused step needs them in their parameter's memory format, which may have changed.
        for tensor, moments in self.optimizer.state.items():
            for name, moment in moments.items():
                if isinstance(moment, Tensor) and moment.ndim == 4:
                    moments[name] = torch.empty_like(tensor).copy_(moment)
        if state_dict["scaler"]:
            self.scaler.load_state_dict(state_dict["scaler"])
