"""Point labels as boxes of one size on the ground."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from mmrs.datasets.checks.image_scan import ImageInfo
from mmrs.datasets.options import Options
from mmrs.datasets.parsing.raw_labels import RawLabels
from mmrs.datasets.problems import Report
from mmrs.geometry import Georeference
from mmrs.imagery.description import pixel_size

NO_SIZE = "Labels are points, which have no size; give a typical object's metres with --point-size"
NO_SCALE = (
    "--point-size is in metres, and an image has no CRS; state its resolution with --image-gsd"
)


def grow_points(
    raw_labels: Sequence[RawLabels],
    infos: Mapping[Path, ImageInfo | Exception],
    options: Options,
    report: Report,
) -> float | None:
    """Give each point its box, and return their size if there was any."""
    has_points = False
    size = options.point_size or next(filter(None, (raw.point_size for raw in raw_labels)), None)
    for raw in raw_labels:
        rows = [row for row, points in raw.outlines.items() if len(points) == 1]
        if not rows or isinstance(info := infos[raw.image], Exception):
            continue
        has_points, sides = True, np.ones(2)
        with report.reading(raw.image):
            place = info.grid or Georeference(*info.size, gsd=info.gsd)
            if not size:
                report.problem(raw.source, NO_SIZE, place=raw.place(rows[0]))
            elif pixel := pixel_size(place, options.image_gsd):
                sides = size / np.array(pixel)
            else:
                report.problem(raw.image, NO_SCALE)
        raw.table[rows, :4] += np.hstack([-sides, sides]) / 2
        raw.outlines = {row: each for row, each in raw.outlines.items() if len(each) > 1}
    if options.point_size and not has_points:
        report.remarks.append("No label is a point, so --point-size does nothing.")
    return size if has_points else None
