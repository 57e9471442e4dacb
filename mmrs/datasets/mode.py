"""Whether a dataset's images are shrunk to the network's input, or cropped at full resolution."""

import numpy as np

from mmrs.datasets.anchors import input_sizes
from mmrs.datasets.records import LabelledData

PAPER_FORMATS = ("simd", "ucas_aod", "aitod")
# The finest stride of the detectors: a smaller object covers less than one cell.
SMALLEST_SIDE = 8
# Cropping an image that is barely larger than the input would save little detail.
SLIGHT_SHRINK = 1.5
MOST_LOST = 0.2


def choose_mode(data: LabelledData, img_scale: int) -> tuple[str, str]:
    """'resize' or 'crop', and the reason, judged on the training images."""
    if data.format in PAPER_FORMATS:
        return "resize", f"{data.name} is always resized, as in the papers"
    names = data.roles.train or tuple(data.splits)
    records = [record for name in names for record in data.splits[name] if len(record.boxes)]
    if any(record.is_plot for record in records):
        return "crop", "plots are parts of larger scenes"
    large = [r for r in records if max(r.width, r.height) > SLIGHT_SHRINK * img_scale]
    if not large:
        return "resize", f"no labelled image is much larger than the {img_scale} px input"
    sides = np.sqrt(input_sizes(large, img_scale, "resize").prod(1))
    lost = (sides < SMALLEST_SIDE).sum() / sum(len(record.boxes) for record in records)
    effect = f"resizing to {img_scale} px shrinks {lost:.0%} of objects below {SMALLEST_SIDE} px"
    if lost > MOST_LOST:
        return "crop", effect
    if data.format == "vector":
        return "crop", "georeferenced scenes keep their ground resolution"
    return "resize", effect
