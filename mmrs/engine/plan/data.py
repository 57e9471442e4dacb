"""Reading a config's dataset."""

from collections.abc import Collection
from dataclasses import fields

from mmengine import Config

from mmrs.datasets import LabelledData, read_dataset
from mmrs.datasets.options import Options
from mmrs.settings.unused import refuse_unknown

# Settings of `data` that say how images are looked at, and not which labels are read.
ABOUT_PIXELS = ("mode", "bands", "range", "gsd", "image_gsd")


def read_data(
    cfg: Config, trained_on: Collection[str] = (), model_classes: Collection[str] = ()
) -> LabelledData:
    """`trained_on` is from `LabelledData.trained_on`: those images are never held out."""
    options = cfg.to_dict()["data"]
    root, expected = options.pop("root"), options.pop("format", "auto")
    if "val" in (options.get("roles") or {}).get("train", ()):
        trained_on = ()  # what is held out is trained on anyway
    known = [field.name for field in fields(Options)]
    refuse_unknown(options, dict.fromkeys(["root", "format", *ABOUT_PIXELS, *known]), "data")
    return read_dataset(
        root,
        None if expected == "auto" else expected,
        trained_on=trained_on,
        model_classes=model_classes,
        **{name: value for name, value in options.items() if name in known},
    )
