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
        help="the dataset's folder or label file (default: the config's). Repeat to join several",
    )
    add_label_arguments(parser, with_gsd=False)
    add(
        "--work-dir",
        metavar="DIR",
        help="the folder for the results (default: work_dirs/NAME for training, named after the "
        "config or dataset, and the checkpoint's folder for a test)",
    )
    add("--imgsz", type=int, metavar="PIXELS", help="the side of the network's square input")
    add(
        "--mode",
        choices=("resize", "crop"),
        help="resize shrinks each image to the input size, and crop cuts tiles from it",
    )
    add("--device", help="auto, cpu, cuda or cuda:N (default: auto, a GPU if there is one)")
    add_cfg_options(parser)
    add(
        "--launcher",
        choices=("none", "pytorch", "slurm"),
        default="pytorch" if "TORCHELASTIC_RUN_ID" in os.environ else "none",
        help="what started the processes of a multi-GPU run. You need not give it under torchrun",
    )
    add("--json", action="store_true", help="print the scores as JSON")
