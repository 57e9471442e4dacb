"""Reading a config's dataset."""

import inspect

from mmengine import Config

from mmrs.datasets import LabelledData, read_dataset
from mmrs.datasets.reading import survey_dataset
from mmrs.errors import UserError

# Settings of `data` that say how images are looked at, and not which labels are read.
ABOUT_PIXELS = ("mode", "bands", "range", "gsd", "image_gsd")


def read_data(cfg: Config) -> LabelledData:
    options = cfg.to_dict()["data"]
    root, expected = options.pop("root"), options.pop("format", "auto")
    for key in ABOUT_PIXELS:
        options.pop(key, None)
    known = list(inspect.signature(survey_dataset).parameters)[2:]
    if unknown := sorted(set(options) - set(known)):
        raise UserError(
            f"data has no {unknown[0]!r}; it has root, format, {', '.join([*ABOUT_PIXELS, *known])}"
        )
    return read_dataset(root, None if expected == "auto" else expected, **options)
