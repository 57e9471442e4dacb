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
    add("--draw", type=int, metavar="N", help="put N unchecked plots in its layer 'plots'")
    add("--seed", type=int, help="of the plots' order, at the first draw (default: 0)")
    add(
        "--precision",
        type=share,
        default=0.1,
        help="say how many more plots would give this half-width (default: 10%%)",
    )
    add("--report", type=Path, metavar="FILE.html", help="also write a report, as one file")
    add("--overwrite", action="store_true", help="replace a report that is not ours")
    add("--json", action="store_true", help="print the figures as JSON")


def share(text: str) -> float:
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


def run(args: argparse.Namespace) -> None:
    from mmrs.inference.extras import require_extra

    require_extra("geo", "Counting")
    from mmrs.review.api import count
    from mmrs.review.wording import describe_counts

    counts = count(**keywords_of(args))
    if args.json:
        return print(json.dumps(counts, indent=2))
    print(describe_counts(counts))
    if args.draw:
        print("In a GIS, correct 'detections' inside each of 'plots' in turn, and tick 'checked'.")
    elif not counts["plots"]["checked"]:
        print("Check plots with `mmrs review`, or draw them for a GIS with --draw.")
    if args.report:
        print(f"Wrote {args.report}")
