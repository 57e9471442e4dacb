"""Train a detector on your own data, or from a paper's config.

`mmrs train --data my_data` fine-tunes the shipped model, with settings chosen from the data.
`mmrs train mhldet_simd` trains a config. Both write best.pth, last.pth, metrics.json and plots.
"""

import argparse
import inspect
import json
import sys
from contextlib import redirect_stdout

import mmrs
from mmrs.cli import keywords_of
from mmrs.cli.cfg_options import parse_cfg_options
from mmrs.cli.imagery_arguments import add_imagery_arguments
from mmrs.cli.run_arguments import add_run_arguments
from mmrs.errors import UserError
from mmrs.text import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "config",
        nargs="?",
        help="a config file, or a name such as mhldet_simd (default: fine-tune the model overhead)",
    )
    add(
        "--quick",
        action="store_true",
        help="train only a small head on the shipped model's frozen features. This takes seconds, "
        "and writes quick.onnx",
    )
    add(
        "--epochs",
        type=int,
        help="the number of epochs (default: the config's, or chosen from the data)",
    )
    add("--batch", type=int, help="the batch size on each device")
    add("--seed", type=int, help="the random seed (default: 0)")
    add(
        "--boxes",
        choices=("upright", "rotated"),
        help="learn horizontal (HBB) or oriented (OBB) boxes (default: the config's kind or, with "
        "no config, the labels' kind)",
    )
    add(
        "--weights",
        metavar="CHECKPOINT",
        help="the weights to start from: a file, overhead, overhead-open, or none for random ones",
    )
    add(
        "--resume",
        nargs="?",
        const=True,
        metavar="CHECKPOINT",
        help="continue an interrupted run from its last.pth. With no path, it looks in the work "
        "folder, and starts a new run if there is none",
    )
    add(
        "--amp",
        action=argparse.BooleanOptionalAction,
        help="use mixed precision (default: yes on a GPU, and on a CPU with native bfloat16)",
    )
    add(
        "--export",
        action=argparse.BooleanOptionalAction,
        help="after training, write model.onnx as `mmrs export --int8` does (default: yes if no "
        "config is given)",
    )
    add_run_arguments(parser)
    add_imagery_arguments(parser, "the starting weights, or else the images")


def run(args: argparse.Namespace) -> None:
    if args.quick:
        return _run_quick(args)
    from mmrs.settings import find_config

    with redirect_stdout(sys.stderr if args.json else sys.stdout):
        if args.config:
            find_config(args.config)  # a misspelt name is found before the slow imports
        options = parse_cfg_options(args)
        trained = mmrs.train(**keywords_of(args, "cfg_options", "quick"), cfg_options=options)

    from mmrs.engine.distributed import leave_ranks
    from mmrs.evaluation import format_scores
    from mmrs.models.card_text import describe_thresholds

    if not (leave_ranks() and trained.scores):
        return
    if args.json:
        print(json.dumps({**trained.scores, "work_dir": str(trained.last.parent)}, indent=2))
    else:
        print(f"\nlast.pth on {trained.scored_on}:\n{format_scores(trained.scores)}")
        if not (exported := trained.exported):
            print(f"It predicts with a threshold of {describe_thresholds(trained.card)}.")
        print(f"Weights, metrics and plots are in {trained.last.parent}")
        if exported:
            print(f"\nPredict with {exported.path}, which is best.pth made fast for a CPU:")
            lines = [
                f"Its threshold is {describe_thresholds(exported.card)}.",
                *exported.describe(),
            ]
            print("\n".join(f"  {line}" for line in lines))


def _run_quick(args: argparse.Namespace) -> None:
    from mmrs.datasets.problems import printable
    from mmrs.models.card_text import describe_terms, describe_thresholds

    flags, taken = keywords_of(args, "quick"), inspect.signature(mmrs.train_quick).parameters
    as_it_runs = {"launcher": "none", "boxes": "upright", "device": "cpu"}
    for name, value in flags.items():
        if name not in taken and value not in (None, [], as_it_runs.get(name)):
            given = "a config" if name == "config" else f"--{name.replace('_', '-')}"
            raise UserError(
                f"--quick fits upright boxes on a CPU with fixed settings: drop {given}."
            )
    if not args.data:
        raise UserError("give the dataset with --data")
    model = mmrs.train_quick(**{name: flags[name] for name in taken})
    if args.json:
        print(json.dumps({"model": str(model.path), "classes": model.scores}, indent=2))
        return
    lines = [*model.notes, describe_terms(model.card)]
    for name, scores in model.scores.items():
        judged = "too few images to score it"
        if scores["F1"] is not None:
            judged = f"F1 {scores['F1']:.2f} on {scores['scored']:,} that were left out in turn"
        lines.append(f"{printable(name)}: learned {counted(scores['objects'], 'object')}; {judged}")
    lines.append(f"Predict with {model.path}. Its threshold is {describe_thresholds(model.card)}.")
    print("\n".join(filter(None, lines)))
