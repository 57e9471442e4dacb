"""Estimate a layer's true counts from checked plots.

It prints each class's total and 95% interval, from the plots checked with `mmrs review` or a GIS.
"""

import argparse
import json
from pathlib import Path

from mmrs.cli import keywords_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("layer", type=Path, help="a GeoPackage from `mmrs predict`")
    add(
        "--draw",
        type=int,
        metavar="N",
        help="add random plots to check in a GIS, until the layer 'plots' has N unchecked ones",
    )
    add("--seed", type=int, help="the seed of the plots' random order, set once (default: 0)")
    add(
        "--precision",
        type=share,
        default=0.1,
        help="the margin of error that you want, such as 5%%. It tells you how many more plots "
        "that needs (default: 10%%)",
    )
    add("--aoi", type=Path, metavar="FILE", help="count in each polygon of this vector file")
    add("--aoi-field", metavar="NAME", help="the field that names those polygons")
    add("--grid", type=float, metavar="METRES", help="count in square cells of this size")
    add(
        "--out",
        type=Path,
        metavar="FILE",
        help="write the areas with their counts, as .gpkg (styled for QGIS) or .geojson",
    )
    add("--report", type=Path, metavar="FILE.html", help="also write a report with a map")
    add("--overwrite", action="store_true", help="replace outputs even if they were edited")
    add("--json", action="store_true", help="print the figures as JSON")


def share(text: str) -> float:
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


def run(args: argparse.Namespace) -> None:
    from mmrs.review.api import count
    from mmrs.review.wording import MOST_AREAS_LISTED, describe_counts

    counts = count(**keywords_of(args))
    if args.json:
        return print(json.dumps(counts, indent=2))
    print(describe_counts(counts))
    if args.draw:
        print("In a GIS, correct 'detections' inside each of 'plots' in turn, and tick 'checked'.")
        if counts["empty_ground"]:
            print(
                "Then look through 'plots_screened', where the model saw nothing, and tick those."
            )
    elif not counts["plots"]["checked"]:
        print("Check plots with `mmrs review`. To check them in a GIS, add --draw 30.")
    elif (counts["empty_ground"] or {}).get("seen", 1) < 1 and not counts["plots"]["screened"]:
        print("To see more ground where the model saw nothing, run `mmrs review`, or --draw.")
    for path in filter(None, (args.out, args.report)):
        print(f"Wrote {path}")
    if len(counts["table"]) > MOST_AREAS_LISTED + 1 and not args.out:
        print("For every area's figures, add --out FILE.gpkg or --json.")
