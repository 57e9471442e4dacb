"""`mmrs train`."""

import argparse
import json
import sys
from contextlib import redirect_stdout
from typing import Any

import mmrs
from mmrs.cli.imagery_arguments import add_imagery_arguments
from mmrs.cli.run_arguments import add_run_arguments, keywords_of


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "train",
        help="train a detector",
        description="Train a detector. Leaves best.pth, last.pth, metrics.json and plots.",
    )
    parser.add_argument(
        "config",
        nargs="?",
        help="a file, or a name such as mhldet_simd (default: fine-tune the starter)",
    )
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--batch", type=int, help="images a step on each device")
    parser.add_argument("--seed", type=int)
    parser.add_argument(
        "--boxes",
        choices=("upright", "rotated"),
        help="default: the config's or, with none, the labels'",
    )
    parser.add_argument(
        "--weights",
        metavar="CHECKPOINT",
        help="fine-tune from these: a file, overhead, overhead-open, or none",
    )
    parser.add_argument(
        "--resume",
        nargs="?",
        const=True,
        metavar="CHECKPOINT",
        help="continue from a last.pth; without a path, from the work folder's, if there is one",
    )
    parser.add_argument(
        "--amp",
        action=argparse.BooleanOptionalAction,
        help="mixed precision (default: on a GPU, and on a CPU with native bfloat16)",
    )
    parser.add_argument(
        "--export",
        action=argparse.BooleanOptionalAction,
        help="end by writing model.onnx, as `mmrs export --int8` does (default: with no config)",
    )
    add_run_arguments(parser)
    add_imagery_arguments(parser, "the starting weights, or else the images")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from mmrs.settings import find_config

    with redirect_stdout(sys.stderr if args.json else sys.stdout):
        if args.config:
            find_config(args.config)  # a misspelt name is found before the slow imports
        trained = mmrs.train(**keywords_of(args))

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
