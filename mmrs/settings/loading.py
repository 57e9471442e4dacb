"""Finding and loading configs."""

import copy
import difflib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmrs.compat.configs import read_as_written
from mmrs.errors import UserError
from mmrs.paths import CONFIG_ROOT
from mmrs.settings.checking import check_config
from mmrs.settings.unused import refuse_unknown_options

if TYPE_CHECKING:
    from mmengine import Config


def shipped_configs() -> dict[str, Path]:
    paths = sorted(CONFIG_ROOT.rglob("*.py"))
    return {p.stem: p for p in paths if "_base_" not in p.relative_to(CONFIG_ROOT).parts}


def find_config(name: str | Path) -> Path:
    if Path(name).is_file():
        return Path(name)
    shipped = shipped_configs()
    if str(name) in shipped:
        return shipped[str(name)]
    similar = difflib.get_close_matches(Path(name).stem, shipped, n=5, cutoff=0.4)
    raise UserError(
        f"{name} is neither a config file nor the name of a shipped one, such as "
        + ", ".join(similar or ["mhldet_simd", "scm_yolo_aitod"])
    )


def parse_value(text: str) -> Any:
    """A setting's value, as `--cfg-options` reads it."""
    from mmengine import DictAction

    try:
        return DictAction._parse_iterable(text)
    except AssertionError:
        raise UserError(f"the brackets of {text!r} do not match") from None


def load_config(name: str | Path, options: Mapping[str, Any] | None = None) -> "Config":
    """Load a config by path or stem, and apply dotted `options` as `--cfg-options` does.

    Nothing is derived yet: a run does that when it is built, and `model_settings` for a bare model.
    """
    return with_options(read_config(name), options or {})


def read_config(name: str | Path) -> "Config":
    """Read a config by path or stem, as it is written."""
    path = find_config(name)
    with _blaming(path):
        return read_as_written(path)


@contextmanager
def _blaming(path: str | Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A config is a program, and can raise anything.
        raise UserError(f"{path} does not load: {type(error).__name__}: {error}") from error


def with_options(written: "Config", options: Mapping[str, Any]) -> "Config":
    """Return a checked copy of a config, with dotted `options` applied."""
    refuse_unknown_options(options)
    cfg = copy.deepcopy(written)
    with _blaming(cfg.filename):
        # An option replaces the fact, wherever the file states it.
        for name in (key.removeprefix("detections.") for key in options if "detections." in key):
            (cfg.model.get("test_cfg") or {}).pop(name, None)
        cfg.merge_from_dict(dict(options))
    cfg.merge_from_dict(
        {
            key.replace("model.test_cfg", "detections"): value
            for key, value in options.items()
            if key in ("model.test_cfg.score_thr", "model.test_cfg.max_per_img")
        }
    )
    check_config(cfg)
    if options.get("resume") and "load_from" not in options:
        start_from_load_from(cfg)
    return cfg


def start_from_load_from(cfg: "Config") -> None:
    """Beside `resume`, mmengine would take a config's starting weights for a run to continue."""
    if cfg.get("load_from") and not cfg.get("weights"):
        cfg.weights = cfg.pop("load_from")
