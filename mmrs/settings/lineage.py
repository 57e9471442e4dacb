"""What a config's own files say, as against what it inherits from shipped ones."""

import ast
import os
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmrs.compat.configs import base_files, read_as_written
from mmrs.paths import CONFIG_ROOT

if TYPE_CHECKING:
    from mmengine import Config

# OpenMMLab's users keep their own configs in configs/ too.
_SHIPPED_FOLDERS = ("_base_", "baselines", "mhldet", "plus", "rotated", "scm_yolo")


def flatten(settings: Mapping[str, Any]) -> dict[str, Any]:
    def walk(node: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in node.items():
            if isinstance(value, Mapping):
                yield from walk(value, f"{prefix}{key}.")
            else:
                yield f"{prefix}{key}", value

    return dict(walk(settings, ""))


def is_standalone(cfg: "Config") -> bool:
    """Whether it has no file, or one that inherits nothing, such as a run's config_as_run.py."""
    return not (cfg.filename and os.path.isfile(cfg.filename) and base_files(cfg.filename))


def own_settings(cfg: "Config") -> dict[str, Any]:
    """The flat settings that differ from those of its shipped ancestors.

    A standalone config has none, since nothing tells which of its lines were chosen.
    """
    if is_standalone(cfg):
        return {}
    inherited: dict[str, Any] = {}
    for path in _shipped_ancestors(Path(cfg.filename)):
        inherited |= _settings_of(path)
    return {k: v for k, v in stated_settings(cfg).items() if inherited.get(k, ...) != v}


def mark_derived(cfg: "Config", settings: Mapping[str, Any]) -> None:
    """These flat settings were filled in, and no check may take them for a user's."""
    object.__setattr__(cfg, "_derived", settings)


def stated_settings(cfg: "Config") -> dict[str, Any]:
    derived = vars(cfg).get("_derived", {})
    return {k: v for k, v in flatten(cfg.to_dict()).items() if derived.get(k, ...) != v}


def variables_in_use(path: Path) -> set[str]:
    """The top-level names whose last assignment some other line of these files reads."""
    used = set().union(*map(variables_in_use, base_files(path)))
    if path.suffix != ".py":
        return used
    for node in ast.walk(tree := ast.parse(path.read_bytes())):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            used.discard(node.id)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            used.add(node.id)
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "_base_":
            used.add(node.attr)
    return used


def _shipped_ancestors(path: Path) -> list[Path]:
    if any(path.resolve().is_relative_to(CONFIG_ROOT.resolve() / f) for f in _SHIPPED_FOLDERS):
        return [path.resolve()]
    return [ancestor for base in base_files(path) for ancestor in _shipped_ancestors(base)]


@cache
def _settings_of(shipped: Path) -> dict[str, Any]:
    return flatten(read_as_written(shipped).to_dict())
