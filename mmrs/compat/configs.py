"""`_base_ = 'package::path'` for mmrs too, and without `pkg_resources`, which is gone."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mmrs.compat.runner_type import RUNNER_TYPE
from mmrs.paths import CONFIG_ROOT


def _is_installed(package: str) -> bool:
    return find_spec(package) is not None


def _installed_path(package: str) -> str:
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"{package} is not installed")
    return str(Path(spec.origin).parent)


def read_as_written(path: Path) -> Any:
    """Upstream's `Config.fromfile`."""
    from mmengine import Config

    with _importing_beside(path):
        return Config.fromfile.__wrapped__(path)


@contextmanager
def _importing_beside(config: str | Path) -> Iterator[None]:
    """Let `custom_imports` find modules beside a config, and in the current folder."""
    folders = [str(Path(config).resolve().parent), str(Path.cwd())]
    folders = [folder for folder in dict.fromkeys(folders) if folder not in sys.path]
    sys.path += folders
    try:
        yield
    finally:
        sys.path[:] = [folder for folder in sys.path if folder not in folders]


def base_files(path: str | Path) -> list[Path]:
    from mmengine import Config

    names = Config._get_base_files(str(path))
    return [Path(Config._get_cfg_path(name, str(path))[0]) for name in names]


def patch_config(module: Any, on_reading: Callable[[Any], None]) -> None:
    """`on_reading` is given each config of ours that `Config.fromfile` reads."""
    module.is_installed = _is_installed
    module.get_installed_path = _installed_path
    upstream_path, upstream_fromfile = module.Config._get_cfg_path, module.Config.fromfile

    def _get_cfg_path(cfg_path: str, filename: str) -> tuple[str, str | None]:
        if cfg_path.startswith("mmrs::"):
            return str(CONFIG_ROOT / cfg_path.removeprefix("mmrs::")), None
        return upstream_path(cfg_path, filename)

    @wraps(upstream_fromfile)
    def fromfile(filename: str | Path, *args: Any, **kwargs: Any) -> Any:
        with _importing_beside(filename):
            cfg = upstream_fromfile(filename, *args, **kwargs)
        if cfg.get("runner_type") == RUNNER_TYPE:
            on_reading(cfg)
        return cfg

    module.Config._get_cfg_path = staticmethod(_get_cfg_path)
    module.Config.fromfile = staticmethod(fromfile)
