"""Measure a trained model's mAP and counting error on the test split.

It uses the input size that the model was trained with. The results go into a folder named test,
beside the checkpoint or in --work-dir. Example: mmrs test work_dirs/my_data/best.pth --data my_data
"""

import argparse
import json
import sys
from contextlib import redirect_stdout

import mmrs
from mmrs.cli import keywords_of
from mmrs.cli.cfg_options import parse_cfg_options
from mmrs.cli.eval import PROTOCOLS
from mmrs.cli.imagery_arguments import add_imagery_arguments
from mmrs.cli.label_arguments import CLASSES
from mmrs.cli.run_arguments import add_run_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("config", nargs="?", help="the config, needed only if the model has modules of your own")
    add("checkpoint", help="a .pth or .onnx file, or the shipped model overhead or overhead-open")
    add("--out", metavar="PREDICTIONS.json", help="save the detections here, in COCO format")
    add(
        "--show-dir",
        metavar="DIR",
        help="draw each image's true positives, false positives and missed objects in this folder",
    )
    add("--classes", **CLASSES, help="keep only these classes")
    add("--batch", type=int, help="the batch size, which does not change the scores")
    add(
        "--tta",
        action="store_true",
        help="test-time augmentation: merge the detections from 8 flips and rotations. The results "
        "go into the folder test_tta",
    )
    add(
        "--protocol",
        choices=PROTOCOLS,
        help="the rules of scoring, as in `mmrs eval` (default: the config's, or the dataset's)",
    )
    add_run_arguments(parser)
    add_imagery_arguments(parser, "the checkpoint")


def run(args: argparse.Namespace) -> None:
    options = parse_cfg_options(args)
    with redirect_stdout(sys.stderr if args.json else sys.stdout):
        scores = mmrs.test(**keywords_of(args, "cfg_options"), cfg_options=options)

    from mmrs.engine.distributed import leave_ranks
    from mmrs.evaluation import format_scores

    if leave_ranks():
        print(json.dumps(scores, indent=2) if args.json else format_scores(scores))
        if scores["tta"] and not args.json:
            print("With test-time augmentation: 8 flips and turns.")
