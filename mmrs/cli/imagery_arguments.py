"""The arguments that say how images are read, which `train`, `test` and `predict` share."""

import argparse
import re
from typing import Any


def add_imagery_arguments(parser: argparse.ArgumentParser, default: str) -> Any:
    """Returns the `add_argument` of their group. `default` says where their values come from."""
    # Or argparse would take decibels such as -30,5 for a flag.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    add = parser.add_argument_group(
        "imagery", f"By default these follow from {default}."
    ).add_argument
    add("--gsd", type=float, metavar="METRES", help="the ground that one input pixel covers")
    add(
        "--image-gsd",
        type=float,
        metavar="METRES",
        help="the resolution of images that are not georeferenced",
    )
    add("--bands", type=band_list, metavar="A,B,...", help="by name, or counted from 1")
    add("--range", type=value_range, metavar="LOW,HIGH", help="the values that become 0 and 255")
    return add


def band_list(text: str) -> list[int | str]:
    parts = [part.strip() for part in text.split("," if "," in text else None)]
    return [int(part) if part.isdecimal() else part for part in parts if part]


def value_range(text: str) -> list[float]:
    low, high = map(float, text.split(","))
    return [low, high]
