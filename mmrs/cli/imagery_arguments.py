"""The arguments that say how images are read, which `train`, `test` and `predict` share."""

import argparse
import re
from typing import Any


def add_imagery_arguments(parser: argparse.ArgumentParser, default: str) -> Any:
    """Returns the `add_argument` of their group. `default` says where their values come from."""
    # Or argparse would take decibels such as -30,5 for a flag.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    add = parser.add_argument_group(
        "imagery", f"By default these are taken from {default}."
    ).add_argument
    add(
        "--gsd",
        type=float,
        metavar="METRES",
        help="the resolution at which the model sees the images, in metres per pixel",
    )
    add(
        "--image-gsd",
        type=float,
        metavar="METRES",
        help="the resolution of images that are not georeferenced, in metres per pixel",
    )
    add(
        "--bands",
        type=band_list,
        metavar="A,B,...",
        help="the bands to read, by name or by number from 1, such as 4,3,2",
    )
    add(
        "--range",
        type=value_range,
        metavar="LOW,HIGH",
        help="the pixel values that are scaled to 0 and 255, such as 0,3000",
    )
    return add


def band_list(text: str) -> list[int | str]:
    parts = [part.strip() for part in text.split("," if "," in text else None)]
    return [int(part) if part.isdecimal() else part for part in parts if part]


def value_range(text: str) -> list[float]:
    low, high = map(float, text.split(","))
    return [low, high]
