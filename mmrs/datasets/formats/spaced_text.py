"""Text files per image, in pixels, whose values are set apart by spaces: KITTI and VEDAI."""

import re
from contextlib import suppress
from pathlib import Path

from mmrs.datasets.discovery.folder import Folder
from mmrs.datasets.discovery.pairing import label_candidates, read_per_image
from mmrs.datasets.parsing.raw_labels import ClassIndex, Labels, RawLabels
from mmrs.datasets.parsing.shapes import ANY_CLASS, Box, box_around
from mmrs.datasets.parsing.text import opening, read_lines, to_name, to_numbers
from mmrs.datasets.problems import BadLabel, Report, quoted

# The nine classes of its benchmark. Rarer ones keep their numbers.
VEDAI_NAMES = {
    "1": "car", "2": "truck", "4": "tractor", "5": "camping car", "9": "van", "10": "other",
    "11": "pickup", "23": "boat", "31": "plane",
}  # fmt: skip
_KITTI_IGNORED = "DontCare"
_KITTI_VALUES = 14
# How KITTI's files of calibration and of the road's plane begin. They have the labels' names.
_KITTI_SENSOR = re.compile(r"\s*(\w+:(\s+[-\d.e+]+){9}|# (Plane|Matrix)|Width \d)")


def parse_kitti(line: str) -> tuple[str, Box]:
    """`class truncated occluded alpha left top right bottom`, and seven values for 3D.

    Some labelling tools add a score of 1 or -1. Any other score marks a model's results.
    """
    try:
        return _parse_kitti(line)
    except BadLabel:
        if not (unscored := re.fullmatch(r"(.*\S)\s+-?1(\.0*)?", line)):
            raise
    return _parse_kitti(unscored[1])


def _parse_kitti(line: str) -> tuple[str, Box]:
    name, *fields = line.rsplit(None, _KITTI_VALUES)
    values = to_numbers(fields)
    has_score = (
        name.split()[1:] and name.split()[-1].replace(".", "", 1).isdecimal() and "." in name
    )
    if (
        len(values) != _KITTI_VALUES
        or has_score
        or values[1] not in (-1, 0, 1, 2, 3)
        or abs(values[0]) > 1
        or (name.split()[1:] and values[6] < values[4])
    ):
        cause = "A line is not 'class truncated occluded alpha left top right bottom' and 7 numbers"
        raise BadLabel(cause, quoted(line))
    return to_name(name), Box(values[3], values[4], values[5], values[6], 0)


def parse_vedai(line: str) -> tuple[str, Box]:
    """`x y angle class contained occluded`, four x and four y."""
    values = to_numbers(line.split())
    if len(values) != 14 or not (values[3].is_integer() and set(values[4:6]) <= {0, 1}):
        cause = "A line is not 'x y angle class contained occluded', four x and four y"
        raise BadLabel(cause, quoted(line))
    corners = [value for pair in zip(values[6:10], values[10:], strict=True) for value in pair]
    return to_name(values[3]), box_around(corners, 0)


DIALECTS = {"kitti": parse_kitti, "vedai": parse_vedai}


def kind_of(line: str) -> str | None:
    """A YOLO polygon of as many values has only fractions."""
    for kind, parse in DIALECTS.items():
        with suppress(BadLabel):
            if max(parse(line)[1][:4]) > 2:
                return kind
    return None


def read(folder: Folder, report: Report, format: str, names: dict[str, str]) -> Labels:
    """`names` gives the class that each of ArcGIS's class values stands for."""
    met, names = ClassIndex(), VEDAI_NAMES if format == "vedai" else names

    def parse(line: str) -> Box:
        name, box = DIALECTS[format](line)
        return box._replace(
            label=ANY_CLASS if name == _KITTI_IGNORED else met[names.get(name, name)]
        )

    def read_file(image: Path, file: Path) -> RawLabels:
        return RawLabels.parse(image, file, read_lines(file), parse, report)

    files = label_candidates(folder, ".txt")
    if format == "kitti":
        files = _without_other_sensors(files, folder, report)
    if format == "vedai" and (colour := [i for i in folder.images if not i.stem.endswith("_ir")]):
        # Each image is there in colour and in infrared, and other files list folds or all objects.
        if infrared := set(folder.images).difference(colour):
            report.count("Infrared copies left out", min(infrared), number=len(infrared))
        folder.keep_images(colour)
        files = [file for file in files if file.stem.isdecimal() or folder.images_named(file.stem)]
    named = (lambda file: f"{file.stem}_co") if format == "vedai" else None
    raw_labels = read_per_image(files, read_file, folder, report, named)
    return Labels.in_name_order(format, raw_labels, met)


def _without_other_sensors(files: list[Path], folder: Folder, report: Report) -> list[Path]:
    """Return the label files. `label_2` is for `image_2`, so other cameras' images are left out."""
    folders = {file.parent: file for file in files}
    sensors = {parent for parent, file in folders.items() if _KITTI_SENSOR.match(opening(file))}
    others = {f for f in files if f.parent in sensors and _KITTI_SENSOR.match(opening(f))}
    if others:
        report.count("Files of calibration, which hold no labels", min(others), number=len(others))
    labelled = {
        p.name.replace("label", "image") for p in folders if re.fullmatch(r"label_\d", p.name)
    }
    is_other_camera = re.compile(r"(image|prev)_\d").fullmatch
    unlabelled = {
        image
        for image in folder.images
        if labelled and is_other_camera(image.parent.name) and image.parent.name not in labelled
    }
    if unlabelled:
        report.count("Images of other cameras, left out", min(unlabelled), number=len(unlabelled))
        folder.keep_images([image for image in folder.images if image not in unlabelled])
    return [file for file in files if file not in others]
