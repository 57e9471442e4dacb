"""The arguments that say how labels are read, which every command that reads them shares."""

import argparse
from dataclasses import fields
from typing import Any


def _renaming(text: str) -> tuple[str, str]:
    old, equals, new = text.rpartition("=")
    if not (old and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not OLD=NEW, or OLD= to drop a class")
    return old, new.strip()


# These two apply to a model's classes as well.
RENAME: dict[str, Any] = {
    "action": "append",
    "type": _renaming,
    "metavar": "OLD=NEW",
    "help": "rename or merge a class; OLD= drops it, and * stands for all others. Repeatable",
}
CLASSES: dict[str, Any] = {
    "action": "extend",
    "type": lambda text: [name.strip() for name in text.split(",")],
    "metavar": "A,B,...",
}


def add_label_arguments(parser: argparse.ArgumentParser, with_gsd: bool = True) -> None:
    """Without `with_gsd`, the imagery's arguments supply --image-gsd."""
    add = parser.add_argument_group("labels").add_argument
    add(
        "--format",
        help="such as yolo, coco, voc, dota, labelme, csv or vector (default: recognised)",
    )
    add("--class-field", metavar="FIELD", help="the class's attribute in vector labels and CSV")
    add("--rename", **RENAME)
    add("--skip-missing", action="store_true", help="go on without images that are missing")
    add(
        "--lists",
        choices=("only", "ignore"),
        help="where lists of splits leave out many images: use only the listed ones, or all",
    )
    add(
        "--layer",
        action="append",
        dest="layers",
        metavar="NAME",
        help="a vector layer to read as labels. Repeatable (default: all but outlines of areas)",
    )
    add("--point-size", type=float, metavar="METRES", help="the size of objects marked by points")
    if with_gsd:
        add("--image-gsd", type=float, metavar="METRES", help="for points on images with no CRS")
    add("--all-dates", action="store_true", help="vector labels hold for every raster under them")
    add(
        "--reviewed",
        choices=("all", "labels"),
        help="of a raster whose labels leave most of it untouched: all of it was looked at, or "
        "only the ground around the labels",
    )


def label_options(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `read_dataset` that were given, but for the format."""
    from mmrs.datasets.options import Options

    names = {field.name for field in fields(Options)} - {"split"}  # which `eval` takes otherwise
    return {name: value for name in names if (value := getattr(args, name, None))}
