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
    "help": "rename a class, or merge classes by giving them one name. OLD= drops the class, and * "
    "stands for all other classes. Repeatable",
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
        help="the labels' format, such as yolo, coco, voc, dota, labelme, csv or vector (default: "
        "recognised from the files)",
    )
    add(
        "--class-field",
        metavar="FIELD",
        help="the field that holds the class, in vector labels or CSV",
    )
    add("--rename", **RENAME)
    add("--skip-missing", action="store_true", help="skip labels whose image is missing")
    add(
        "--lists",
        choices=("only", "ignore"),
        help="what to do if lists such as train.txt leave out many labelled images: use only the "
        "listed images, or ignore the lists",
    )
    add(
        "--layer",
        action="append",
        dest="layers",
        metavar="NAME",
        help="a vector layer to read as labels. Repeatable (default: all except outlines of areas)",
    )
    add(
        "--point-size",
        type=float,
        metavar="METRES",
        help="the typical width of objects that are labelled as points",
    )
    if with_gsd:
        add(
            "--image-gsd",
            type=float,
            metavar="METRES",
            help="metres per pixel, for point labels on images that are not georeferenced",
        )
    add(
        "--all-dates",
        action="store_true",
        help="apply vector labels to every raster under them, whatever its date",
    )
    add(
        "--reviewed",
        choices=("all", "labels"),
        help="if labels cover only a small part of a raster, say what you checked: all of it (the "
        "rest has no objects), or only the ground around the labels",
    )


def label_options(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `read_dataset` that were given, but for the format."""
    from mmrs.datasets.options import Options

    names = {field.name for field in fields(Options)} - {"split"}  # which `eval` takes otherwise
    return {name: value for name in names if (value := getattr(args, name, None))}
