"""Reading a config's dataset."""

import json
import os
from collections.abc import Collection, Sequence
from dataclasses import fields
from typing import Any

from mmengine import Config

from mmrs.datasets import LabelledData, read_dataset
from mmrs.datasets.options import Options
from mmrs.settings.unused import refuse_unknown

# Settings of `data` that say how images are looked at, and not which labels are read.
ABOUT_PIXELS = ("mode", "bands", "range", "gsd", "image_gsd")
_OPTIONS = [field.name for field in fields(Options) if field.name != "before_format_4"]


def read_data(
    cfg: Config,
    trained_on: Collection[str] = (),
    model_classes: Collection[str] = (),
    before_format_4: bool = False,
) -> LabelledData:
    """`trained_on` is from `LabelledData.trained_on`: those images are never held out."""
    options = cfg.to_dict()["data"]
    root, expected = options.pop("root"), options.pop("format", "auto")
    if "val" in (options.get("roles") or {}).get("train", ()):
        trained_on = ()  # what is held out is trained on anyway
    refuse_unknown(options, dict.fromkeys(["root", "format", *ABOUT_PIXELS, *_OPTIONS]), "data")
    return read_dataset(
        root,
        None if expected == "auto" else expected,
        trained_on=trained_on,
        model_classes=model_classes,
        **{name: value for name, value in options.items() if name in _OPTIONS},
        before_format_4=before_format_4,
    )


def label_settings(cfg: Config) -> dict[str, Any]:
    """The settings that say which labels are read, as a manifest stores them."""
    data = cfg.to_dict()["data"]
    settings = {name: data[name] for name in ("format", *_OPTIONS) if data.get(name)}
    settings = {name: value for name, value in settings.items() if value != "auto"}
    return json.loads(json.dumps({"root": absolute(data["root"]), **settings}, default=str))


def absolute(root: str | Sequence[str]) -> str | list[str]:
    is_one = isinstance(root, str | os.PathLike)
    return os.path.abspath(str(root)) if is_one else [os.path.abspath(path) for path in root]
