"""Train a detector, and write best.pth, last.pth, metrics.json and plots."""

import argparse
import json
import sys
from contextlib import redirect_stdout

import mmrs
from mmrs.cli import keywords_of
from mmrs.cli.cfg_options import parse_cfg_options
from mmrs.cli.imagery_arguments import add_imagery_arguments
from mmrs.cli.run_arguments import add_run_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "config",
        nargs="?",
        help="a file, or a name such as mhldet_simd (default: fine-tune the starter)",
    )
    add("--epochs", type=int)
    add("--batch", type=int, help="images a step on each device")
    add("--seed", type=int)
    add(
        "--boxes",
        choices=("upright", "rotated"),
        help="default: the config's or, with none, the labels'",
    )
    add(
        "--weights",
        metavar="CHECKPOINT",
        help="fine-tune from these: a file, overhead, overhead-open, or none",
    )
    add(
        "--resume",
        nargs="?",
        const=True,
        metavar="CHECKPOINT",
        help="continue from a last.pth; without a path, from the work folder's, if there is one",
    )
    add(
        "--amp",
        action=argparse.BooleanOptionalAction,
        help="mixed precision (default: on a GPU, and on a CPU with native bfloat16)",
    )
    add(
        "--export",
        action=argparse.BooleanOptionalAction,
        help="end by writing model.onnx, as `mmrs export --int8` does (default: with no config)",
    )
    add_run_arguments(parser)
    add_imagery_arguments(parser, "the starting weights, or else the images")


def run(args: argparse.Namespace) -> None:
    from mmrs.settings import find_config

    with redirect_stdout(sys.stderr if args.json else sys.stdout):
        if args.config:
            find_config(args.config)  # a misspelt name is found before the slow imports
        options = parse_cfg_options(args)
        trained = mmrs.train(**keywords_of(args, "cfg_options"), cfg_options=options)

    from mmrs.engine.distributed import leave_ranks
    from mmrs.evaluation import format_scores
    from mmrs.models.card_text import describe_thresholds

    if not (leave_ranks() and trained.scores):
        return
    if args.json:
        print(json.dumps({**trained.scores, "work_dir": str(trained.last.parent)}, indent=2))
    else:
        print(f"\nlast.pth on {trained.scored_on}:\n{format_scores(trained.scores)}")
        print(f"It predicts with a threshold of {describe_thresholds(trained.card)}.")
        print(f"Weights, metrics and plots are in {trained.last.parent}")
        if exported := trained.exported:
            print(f"\nPredict with {exported.path}, which is best.pth made fast for a CPU:")
            print("\n".join(f"  {line}" for line in exported.describe()))
