"""The arguments that `mmrs train` and `mmrs test` share."""

import argparse
import os

from mmrs.cli.cfg_options import add_cfg_options
from mmrs.cli.label_arguments import add_label_arguments


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--data",
        action="append",
        metavar="PATH",
        help="a dataset, in place of the config's; repeat it to join several",
    )
    add_label_arguments(parser, with_gsd=False)
    add(
        "--work-dir",
        metavar="DIR",
        help="default: work_dirs/CONFIG, or a tested checkpoint's folder",
    )
    add("--imgsz", type=int, metavar="PIXELS", help="the side of the square input")
    add(
        "--mode",
        choices=("resize", "crop"),
        help="shrink images to the input, or cut it from them at full resolution",
    )
    add("--device", help="auto, cpu, cuda or cuda:N")
    add_cfg_options(parser)
    add(
        "--launcher",
        choices=("none", "pytorch", "slurm"),
        default="pytorch" if "TORCHELASTIC_RUN_ID" in os.environ else "none",
        help="what started the ranks (torchrun is recognised)",
    )
    add("--json", action="store_true", help="print the scores as JSON")
