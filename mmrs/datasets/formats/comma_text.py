"""Text files per image whose values are set apart by commas: VisDrone-DET and NWPU VHR-10."""

import re
from pathlib import Path

from mmrs.datasets.discovery.folder import Folder
from mmrs.datasets.discovery.pairing import label_candidates, read_per_image
from mmrs.datasets.parsing.raw_labels import Labels, RawLabels
from mmrs.datasets.parsing.shapes import ANY_CLASS, Box
from mmrs.datasets.parsing.text import read_lines, to_numbers
from mmrs.datasets.problems import BadLabel, Report, quoted

VISDRONE_CLASSES = (
    *("pedestrian", "people", "bicycle", "car", "van"),
    *("truck", "tricycle", "awning-tricycle", "bus", "motor"),
)
NWPU_CLASSES = (
    *("airplane", "ship", "storage tank", "baseball diamond", "tennis court"),
    *("basketball court", "ground track field", "harbor", "bridge", "vehicle"),
)
NWPU_LINE = re.compile(r"\(([^,()]+),([^,()]+)\)\s*,\s*\(([^,()]+),([^,()]+)\)\s*,([^,()]+)")


def parse_visdrone(line: str) -> Box:
    """Category 0 is an ignored region and 11 is 'others': its evaluator scores neither."""
    fields = line.rstrip(", ").split(",")
    if len(fields) != 8:
        cause = "A line is not 'left,top,width,height,score,category,truncation,occlusion'"
        raise BadLabel(cause, f"{len(fields)} values in {quoted(line)}")
    x, y, width, height, score, category, *states = to_numbers(fields)
    if score not in (0, 1) or not set(states) <= {-1, 0, 1, 2}:
        cause = "A score is not 0 or 1, or a truncation or occlusion is not 0, 1 or 2"
        raise BadLabel(cause, quoted(line))
    label = ANY_CLASS if category in (0, 11) else _label(category)
    return Box(x, y, x + width, y + height, label, ignored=not score)


def parse_nwpu(line: str) -> Box:
    if not (match := NWPU_LINE.fullmatch(line)):
        raise BadLabel("A line is not '(x1,y1),(x2,y2),class'", quoted(line))
    x1, y1, x2, y2, category = to_numbers(match.groups())
    return Box(x1, y1, x2, y2, _label(category))


def _label(category: float) -> int:
    if category not in range(1, 11):
        raise BadLabel("A class id is out of range", f"{category:g}; ids run from 1 to 10")
    return int(category) - 1


DIALECTS = {"visdrone": (parse_visdrone, VISDRONE_CLASSES), "nwpu": (parse_nwpu, NWPU_CLASSES)}


def read(folder: Folder, report: Report, format: str) -> Labels:
    parse, classes = DIALECTS[format]

    def read_file(image: Path, file: Path) -> RawLabels:
        return RawLabels.parse(image, file, read_lines(file), parse, report)

    files = label_candidates(folder, ".txt")
    return Labels(format, classes, read_per_image(files, read_file, folder, report))
