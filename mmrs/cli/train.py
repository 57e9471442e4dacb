"""`mmrs train`."""

import argparse
import json
import sys
from contextlib import redirect_stdout
from typing import Any

from mmrs.cli.imagery_arguments import add_imagery_arguments, imagery_options
from mmrs.cli.run_arguments import add_run_arguments, config_options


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
        "--weights", metavar="CHECKPOINT", help="fine-tune from these: a file, overhead, or none"
    )
    parser.add_argument(
        "--resume",
        nargs="?",
        const="auto",
        metavar="CHECKPOINT",
        help="continue from a last.pth; without a path, from the work folder's, if there is one",
    )
    parser.add_argument(
        "--amp",
        action=argparse.BooleanOptionalAction,
        help="mixed precision (default: on a GPU, and on a CPU with native bfloat16)",
    )
    add_run_arguments(parser)
    add_imagery_arguments(parser, "the starting weights, or else the images")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from mmrs.settings import load_config

    options = config_options(args, epochs=args.epochs, batch=args.batch, seed=args.seed)
    options |= {f"data.{name}": value for name, value in imagery_options(args).items()}
    resume = True if args.resume == "auto" else args.resume
    flags = {"resume": resume, "weights": args.weights, "speed.amp": args.amp, "boxes": args.boxes}
    with redirect_stdout(sys.stderr if args.json else sys.stdout):
        options |= {key: value for key, value in flags.items() if value is not None}
        if args.config:
            load_config(args.config, options)  # a mistake is found before the slow imports

        from mmrs.engine.distributed import leave_ranks
        from mmrs.engine.plan.run import train_with
        from mmrs.evaluation import format_scores
        from mmrs.models.card_text import describe_thresholds

        runner = train_with(args.config, options)
    leave_ranks()
    if runner.rank != 0 or "last" not in runner.scored:
        return
    scores = runner.scored["last"]
    if args.json:
        print(json.dumps({**scores, "work_dir": runner.work_dir}, indent=2))
    else:
        split = " and ".join(runner.data.roles.val)
        print(f"\nlast.pth on the {split} split of {runner.data.name}:\n{format_scores(scores)}")
        print(f"It predicts with a threshold of {describe_thresholds(runner.card)}.")
        print(f"Weights, metrics and plots are in {runner.work_dir}")
