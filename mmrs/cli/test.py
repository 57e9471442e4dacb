"""`mmrs test`."""

import argparse
import json
import sys
from contextlib import redirect_stdout
from typing import Any

import mmrs
from mmrs.cli.eval import PROTOCOLS
from mmrs.cli.imagery_arguments import add_imagery_arguments
from mmrs.cli.label_arguments import CLASSES
from mmrs.cli.run_arguments import add_run_arguments, keywords_of


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "test",
        help="score a checkpoint on the test split",
        description="Score a checkpoint on the test split, at the input size it was trained with. "
        "The results go to the folder test, beside the checkpoint or in --work-dir.",
    )
    parser.add_argument(
        "config", nargs="?", help="its config, which only a model with your own modules needs"
    )
    parser.add_argument("checkpoint", help="a .pth or .onnx file, overhead or overhead-open")
    parser.add_argument("--out", metavar="PREDICTIONS.json", help="save COCO-format results here")
    parser.add_argument(
        "--show-dir", metavar="DIR", help="draw hits, misses and false alarms, worst first"
    )
    parser.add_argument("--classes", **CLASSES)
    parser.add_argument("--batch", type=int, help="images at a time")
    parser.add_argument(
        "--tta",
        action="store_true",
        help="merge all 8 flips and quarter turns; these results go to the folder test_tta",
    )
    parser.add_argument(
        "--protocol", choices=PROTOCOLS, help="default: the config's, or the data's"
    )
    add_run_arguments(parser)
    add_imagery_arguments(parser, "the checkpoint")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    with redirect_stdout(sys.stderr if args.json else sys.stdout):
        scores = mmrs.test(**keywords_of(args))

    from mmrs.engine.distributed import leave_ranks
    from mmrs.evaluation import format_scores

    if leave_ranks():
        print(json.dumps(scores, indent=2) if args.json else format_scores(scores))
        if scores["tta"] and not args.json:
            print("With test-time augmentation: 8 flips and turns.")
