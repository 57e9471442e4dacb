"""The only code that patches upstream. Every patch is made in memory, as its target is imported."""

import re
import warnings
from importlib import import_module
from types import ModuleType

from mmrs.compat import configs, opencv, ops, runner, unpickling
from mmrs.compat.import_hooks import when_imported


def _register_models(registries: ModuleType) -> None:
    """Let mmyolo's registry import our models along with its own, at its first look-up."""
    registries.MODELS._locations.append("mmrs.models")
    if registries.MODELS._imported:
        import_module("mmrs.models")


def install() -> None:
    # Deprecations within upstream's own code, about which a user can do nothing.
    for message in ("`torch.cuda.amp.autocast", "torch.meshgrid: in an upcoming release"):
        warnings.filterwarnings("ignore", re.escape(message))
    opencv.explain_missing_libraries()
    when_imported("mmcv", ops.supply_extension)
    when_imported("mmcv.ops", ops.replace_differentiable_ops)
    when_imported("mmengine.config.config", configs.patch_config)
    when_imported("mmengine.runner.checkpoint", unpickling.patch_checkpoint_loader)
    when_imported("mmengine.runner.runner", runner.patch_runner)
    when_imported("mmyolo.registry", _register_models)
