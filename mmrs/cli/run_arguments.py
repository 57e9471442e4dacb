"""The arguments that `mmrs train` and `mmrs test` share."""

import argparse
import os
from typing import Any

from mmrs.cli.cfg_options import add_cfg_options, parse_cfg_options
from mmrs.cli.label_arguments import add_label_arguments


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        action="append",
        metavar="PATH",
        help="a dataset, in place of the config's; repeat it to join several",
    )
    add_label_arguments(parser, with_gsd=False)
    parser.add_argument(
        "--work-dir",
        metavar="DIR",
        help="default: work_dirs/CONFIG, or a tested checkpoint's folder",
    )
    parser.add_argument("--imgsz", type=int, metavar="PIXELS", help="the side of the square input")
    parser.add_argument(
        "--mode",
        choices=("resize", "crop"),
        help="shrink images to the input, or cut it from them at full resolution",
    )
    parser.add_argument("--device", help="auto, cpu, cuda or cuda:N")
    add_cfg_options(parser)
    parser.add_argument(
        "--launcher",
        choices=("none", "pytorch", "slurm"),
        default="pytorch" if "TORCHELASTIC_RUN_ID" in os.environ else "none",
        help="what started the ranks (torchrun is recognised)",
    )
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")


def keywords_of(args: argparse.Namespace) -> dict[str, Any]:
    """Return the arguments as the keywords of `mmrs.train` or `mmrs.test`."""
    keywords = {name: value for name, value in vars(args).items() if name not in ("run", "json")}
    return keywords | {"cfg_options": parse_cfg_options(args)}
