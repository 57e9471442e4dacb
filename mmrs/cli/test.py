"""Score a checkpoint on the test split, at the input size that it was trained with.

The results go to the folder test, beside the checkpoint or in --work-dir.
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
    add("config", nargs="?", help="its config, which only a model with your own modules needs")
    add("checkpoint", help="a .pth or .onnx file, overhead or overhead-open")
    add("--out", metavar="PREDICTIONS.json", help="save COCO-format results here")
    add("--show-dir", metavar="DIR", help="draw hits, misses and false alarms, worst first")
    add("--classes", **CLASSES, help="keep only these classes")
    add("--batch", type=int, help="images at a time")
    add(
        "--tta",
        action="store_true",
        help="merge all 8 flips and quarter turns; these results go to the folder test_tta",
    )
    add("--protocol", choices=PROTOCOLS, help="default: the config's, or the data's")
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
