"""Parameter groups, and the optimiser step with its mixed precision and accumulation."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from mmengine.optim import DefaultOptimWrapperConstructor, OptimWrapper
from mmengine.registry import OPTIM_WRAPPER_CONSTRUCTORS, OPTIM_WRAPPERS, OPTIMIZERS
from torch import Tensor, nn

from mmrs.engine.optim.accumulation import Accumulation
from mmrs.errors import UserError
from mmrs.settings.unused import refuse_unknown

_KERNEL, _OTHER, _BIAS = range(3)
_NORMS = (nn.modules.batchnorm._NormBase, nn.GroupNorm, nn.LayerNorm)
_PARAMWISE = (
    "custom_keys", "bias_lr_mult", "bias_decay_mult", "norm_decay_mult", "dwconv_decay_mult",
    "flat_decay_mult", "bypass_duplicate",
)  # fmt: skip


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class DecayGroupsConstructor(DefaultOptimWrapperConstructor):
    """Groups every trainable tensor, whatever its name, by its kind, learning rate and decay.

    Kernels decay. Biases do not, and have their own warm-up. Nor do the rest, such as norms'
    scales, implicit vectors and fusion weights. A backbone may have an `lr_factor`. `paramwise_cfg`
    means what it does upstream, but what it does not mention stays as above.
    """

    def __call__(self, model: nn.Module) -> OptimWrapper:
        model = getattr(model, "module", model)
        backbone = getattr(model, "backbone", None)
        factor = getattr(backbone, "lr_factor", 1)
        slow = set(backbone.parameters()) if backbone is not None and factor != 1 else set()
        members = defaultdict(list)
        for name, tensor in model.named_parameters():
            if tensor.requires_grad:
                is_kernel = name.endswith("weight") and tensor.ndim > 1
                kind = _BIAS if name.endswith("bias") else _KERNEL if is_kernel else _OTHER
                layer = model.get_submodule(name.rpartition(".")[0])
                rate, decay = self._multipliers(name, tensor, layer, kind)
                members[tensor in slow, kind, rate, decay].append(tensor)
        groups: list[dict[str, Any]] = []
        # In this order, by which a checkpoint numbers the optimiser's state.
        for (is_slow, kind, rate, decay), tensors in sorted(members.items()):
            group = {"params": tensors, "holds_biases": kind == _BIAS}
            if rate != 1 or is_slow:
                group["lr"] = self.base_lr * rate * (factor if is_slow else 1)
            if decay != 1:
                group["weight_decay"] = (self.base_wd or 0.0) * decay
            groups.append(group)
        optimizer = OPTIMIZERS.build({**self.optimizer_cfg, "params": groups})
        return OPTIM_WRAPPERS.build(self.optim_wrapper_cfg, default_args={"optimizer": optimizer})

    def _multipliers(
        self, name: str, tensor: Tensor, layer: nn.Module, kind: int
    ) -> tuple[float, float]:
        """Return the multipliers of a tensor's learning rate and weight decay."""
        settings, is_norm = self.paramwise_cfg, isinstance(layer, _NORMS)
        applies = {
            "norm_decay_mult": is_norm,
            "bias_decay_mult": kind == _BIAS,
            "dwconv_decay_mult": isinstance(layer, nn.Conv2d) and layer.in_channels == layer.groups,
            "flat_decay_mult": tensor.ndim == 1,
        }
        decays = (settings[key] for key, does in applies.items() if does and key in settings)
        decay = next(decays, float(kind == _KERNEL))
        rate = settings.get("bias_lr_mult", 1) if kind == _BIAS and not is_norm else 1
        keys = sorted(key for key in settings.get("custom_keys", {}) if key in name)
        custom = settings["custom_keys"][max(keys, key=len)] if keys else {}
        return custom.get("lr_mult", rate), custom.get("decay_mult", decay)


def check_paramwise(settings: Mapping[str, Any], model: nn.Module) -> None:
    refuse_unknown(settings, _PARAMWISE, "optim_wrapper.paramwise_cfg")
    names = [name for name, tensor in model.named_parameters() if tensor.requires_grad]
    for key, multipliers in settings.get("custom_keys", {}).items():
        refuse_unknown(multipliers, ("lr_mult", "decay_mult"), f"custom_keys.{key}")
        if not any(key in name for name in names):
            raise UserError(f"custom_keys has {key!r}, which is in no trained parameter's name")


@OPTIM_WRAPPERS.register_module()
class SummingOptimWrapper(OptimWrapper):
    """A step that waits on nothing, and sums gradients where mmengine's would average them.

    YOLO's losses are sums over the batch, so summed gradients equal those of one large batch.

    Args:
        nominal_batch: Accumulate to about this many images a step. None steps on every batch.
            Weight decay is scaled so that each image brings the same, whatever a step holds.
        ramp: The code base whose accumulation to follow, as in `Accumulation`.
        least_steps: Accumulate less where the run would have fewer optimiser steps than this.
        total_batch: Images in one batch over all ranks; the runner fills it in.
        amp_dtype: What to autocast to, or None for fp32; the runner fills it in.
    """

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        nominal_batch: int | None = None,
        ramp: str | None = None,
        least_steps: int | None = None,
        total_batch: int = 1,
        amp_dtype: str | None = None,
        clip_grad: dict | None = None,
    ) -> None:
        super().__init__(optimizer, clip_grad=clip_grad)
        self.base_param_settings = None
        self.nominal_batch, self.total_batch = nominal_batch, total_batch
        self.ramp, self.least_steps = ramp, least_steps
        self.amp_dtype: torch.dtype | None = getattr(torch, amp_dtype) if amp_dtype else None
        self.device_type = optimizer.param_groups[0]["params"][0].device.type
        self.scaler = torch.amp.GradScaler(self.device_type, enabled=amp_dtype == "float16")
        self.step_is_due = True
        if self.scaler.is_enabled() and isinstance(optimizer, torch.optim.SGD):
            # Fused SGD leaves its momentum uninitialised if the first step overflows, as most do.
            for tensor in (p for group in optimizer.param_groups for p in group["params"]):
                optimizer.state[tensor]["momentum_buffer"] = torch.zeros_like(tensor)

    def plan(self, batches: int, epochs: int, warmup: float = 0) -> None:
        """Call once, with the batches in an epoch and in warm-up."""
        target = (self.nominal_batch or 1) / self.total_batch
        nominal = Accumulation(batches, epochs, target, self.ramp, warmup)
        self.accumulation = nominal.with_at_least(self.least_steps or 0)
        images = self.accumulation.batches_per_step * self.total_batch
        self.summary = {"steps": self.accumulation.steps, "images_per_step": images}
        if self.accumulation != nominal:
            self.summary["reduced_from"] = nominal.batches_per_step * self.total_batch
        if self.nominal_batch:
            for group in self.optimizer.param_groups:
                group["weight_decay"] *= images / self.nominal_batch

    def start_batch(self, epoch: int, index: int) -> None:
        if index == 0:  # so no gradient crosses a checkpoint
            self.zero_grad()
        self.step_is_due = bool(self.accumulation.is_due[epoch, index])

    def should_update(self) -> bool:
        return self.step_is_due

    should_sync = should_update

    def casting(self) -> AbstractContextManager:
        return torch.autocast(self.device_type, self.amp_dtype) if self.amp_dtype else nullcontext()

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        with super().optim_context(model), self.casting():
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
        """Restore only the moments: learning rates come from the config and the schedule."""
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
