"""The only code that patches upstream. Every patch is made in memory, as its target is imported."""

import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

from mmrs.compat import (
    configs,
    logger,
    mmcv_builds,
    mmdet_apis,
    opencv,
    ops,
    runner_type,
    telemetry,
    threads,
    unpickling,
    yapf_grammar,
)
from mmrs.compat.import_hooks import around_import, when_imported

# Warnings about upstream's own code, on which a user cannot act.
_NOISE = (
    "`torch.cuda.amp.autocast",
    "torch.meshgrid: in an upcoming release",
    "Setting (OMP|MKL)_NUM_THREADS environment variable",
    "find_unused_parameters=True was specified",
)


def _register_models(registries: ModuleType, models: str) -> None:
    """Let mmyolo's registry import our models along with its own, at its first look-up."""
    registries.MODELS._locations.append(models)
    if registries.MODELS._imported:
        import_module(models)


def install(models: str, on_reading: Callable[[Any], None], open_ours: mmdet_apis.Opener) -> None:
    """`models` names the module that registers ours, and `on_reading` completes our configs."""
    for message in _NOISE:
        warnings.filterwarnings("ignore", message)
    threads.spin_briefly()
    telemetry.withhold()
    opencv.explain_missing_libraries()
    when_imported("yapf_third_party._ylib2to3.pgen2.driver", yapf_grammar.skip_cache)
    for name in ("mmdet", "mmyolo"):
        around_import(name, mmcv_builds.requiring_mmcv_2_0)
    when_imported("mmengine.logging.logger", logger.name_by_local_rank)
    when_imported("mmcv", ops.supply_extension)
    when_imported("mmcv.ops", ops.replace_differentiable_ops)
    when_imported("mmengine.config.config", partial(configs.patch_config, on_reading=on_reading))
    when_imported("mmengine.runner.checkpoint", unpickling.patch_checkpoint_loader)
    when_imported("mmengine.runner.runner", runner_type.patch_runner)
    for name, patch in (
        ("mmdet.apis.inference", mmdet_apis.patch_init_detector),
        ("mmdet.apis.det_inferencer", mmdet_apis.patch_inferencer),
    ):
        when_imported(name, partial(patch, open_ours=open_ours))
    when_imported("mmdet.apis", mmdet_apis.export_again)
    when_imported("mmyolo.registry", partial(_register_models, models=models))
