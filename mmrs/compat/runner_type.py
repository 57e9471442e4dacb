"""`Runner.from_cfg` obeys a config's `runner_type`, as OpenMMLab's own scripts do."""

from typing import Any

RUNNER_TYPE = "mmrs.engine.Runner"


def patch_runner(module: Any) -> None:
    upstream = module.Runner.from_cfg.__func__

    def from_cfg(cls: type, cfg: Any) -> Any:
        if cls is module.Runner and cfg.get("runner_type") == RUNNER_TYPE:
            return module.RUNNERS.build(cfg)
        return upstream(cls, cfg)

    module.Runner.from_cfg = classmethod(from_cfg)
