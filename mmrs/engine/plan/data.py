"""Reading a config's dataset."""

from collections.abc import Collection
from dataclasses import fields

from mmengine import Config

from mmrs.datasets import LabelledData, read_dataset
from mmrs.datasets.options import Options
from mmrs.errors import UserError

# Settings of `data` that say how images are looked at, and not which labels are read.
ABOUT_PIXELS = ("mode", "bands", "range", "gsd", "image_gsd")


def read_data(
    cfg: Config, trained_on: Collection[str] = (), model_classes: Collection[str] = ()
) -> LabelledData:
    """`trained_on` is from `LabelledData.trained_on`: those images are never held out."""
    options = cfg.to_dict()["data"]
    root, expected = options.pop("root"), options.pop("format", "auto")
    for key in ABOUT_PIXELS[:-1]:  # the last also sizes points
        options.pop(key, None)
    if "val" in (options.get("roles") or {}).get("train", ()):
        trained_on = ()  # what is held out is trained on anyway
    known = [field.name for field in fields(Options)]
    if unknown := sorted(set(options) - set(known)):
        names = ", ".join([*ABOUT_PIXELS[:-1], *known])
        raise UserError(f"data has no {unknown[0]!r}; it has root, format, {names}")
    return read_dataset(
        root,
        None if expected == "auto" else expected,
        trained_on=trained_on,
        model_classes=model_classes,
        **options,
    )
