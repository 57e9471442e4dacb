"""`mmrs export`: a checkpoint as a self-contained ONNX model."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import mmrs
from mmrs.cli.imagery_arguments import add_imagery_arguments
from mmrs.cli.label_arguments import add_label_arguments


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "export",
        help="write a checkpoint as a self-contained ONNX model",
        description="Write one ONNX file with normalisation, decoding, classes and a dynamic "
        "batch. It is kept only if it agrees with PyTorch.",
    )
    add = parser.add_argument
    add("checkpoint", type=Path, help="a .pth file from `mmrs train`")
    add("out", type=Path, metavar="OUT.onnx", help="the file to write")
    add("--int8", action="store_true", help="add the fast forms that score and count as fp32 does")
    add(
        "--data",
        action="append",
        metavar="PATH",
        help="the dataset on which --int8 is checked (default: the run's own)",
    )
    add("--config", help="a trusted config, for a model with your own modules")
    add("--overwrite", action="store_true", help="replace a file that is not ours")
    add("--json", action="store_true", help="print the result as JSON")
    add_label_arguments(parser, with_gsd=False)
    add_imagery_arguments(parser, "the checkpoint")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    done = mmrs.export(**{k: v for k, v in vars(args).items() if k not in ("run", "json")})
    out, card, agreement = done.path, done.card, done.agreement
    if args.json:
        facts = {"out": str(out), "img_scale": card.img_scale, "classes": card.classes}
        checks = {"precision": done.precision, "checks": [each._asdict() for each in done.checks]}
        print(json.dumps({**facts, **asdict(agreement), **checks}, indent=2))
        return
    side = card.img_scale
    print(
        f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB), which takes uint8 images "
        f"of shape (batch, {side}, {side}, {card.imagery.channels}).\nIt agrees with PyTorch to "
        f"{agreement.box_error:.1e} px in boxes and {agreement.score_error:.1e} in scores.",
        *done.describe(),
        sep="\n",
    )
