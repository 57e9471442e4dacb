"""`mmrs test`."""

import argparse
import json
import sys
from contextlib import redirect_stdout
from typing import Any

from mmrs.cli.eval import PROTOCOLS
from mmrs.cli.imagery_arguments import add_imagery_arguments, imagery_options
from mmrs.cli.run_arguments import add_run_arguments, config_options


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
    parser.add_argument("checkpoint", help="a .pth file, or overhead")
    parser.add_argument("--out", metavar="PREDICTIONS.json", help="save COCO-format results here")
    parser.add_argument(
        "--show-dir", metavar="DIR", help="draw hits, misses and false alarms, worst first"
    )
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
    options = config_options(args)
    options |= {f"data.{name}": value for name, value in imagery_options(args).items()}
    if args.batch is not None:
        options["test_dataloader.batch_size"] = args.batch
    if args.protocol:
        options["test_evaluator.protocol"] = args.protocol
    if args.tta:
        options["test_cfg.tta"] = True
    with redirect_stdout(sys.stderr if args.json else sys.stdout):
        from mmengine.dist import is_main_process

        from mmrs.engine import test
        from mmrs.engine.distributed import leave_ranks
        from mmrs.engine.plan.run import testing_config
        from mmrs.evaluation import format_scores

        cfg = testing_config(args.config, args.checkpoint, options)
        img_scale = cfg.img_scale if "img_scale" in options else None
        scores = test(
            cfg, args.checkpoint, img_scale=img_scale, out=args.out, show_dir=args.show_dir
        )
    if is_main_process():
        tta = bool(cfg.test_cfg.get("tta"))
        text = format_scores(scores) + tta * "\nWith test-time augmentation: 8 flips and turns."
        print(json.dumps(scores | {"tta": tta}, indent=2) if args.json else text)
    leave_ranks()
