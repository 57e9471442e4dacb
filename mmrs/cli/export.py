"""Convert a checkpoint to an ONNX model, which runs without PyTorch.

The file includes the normalisation, the decoding of boxes and the class names, and takes any batch
size. Its outputs are checked against PyTorch's. Example: mmrs export best.pth model.onnx --int8
"""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

import mmrs
from mmrs.cli import keywords_of
from mmrs.cli.imagery_arguments import add_imagery_arguments
from mmrs.cli.label_arguments import add_label_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", type=Path, help="a .pth file from `mmrs train`")
    add("out", type=Path, metavar="OUT.onnx", help="the file to write")
    add(
        "--int8",
        action="store_true",
        help="also add the faster INT8 and bfloat16 variants. Each is kept only if its mAP and its "
        "count on the validation images stay close to those of fp32",
    )
    add(
        "--data",
        action="append",
        metavar="PATH",
        help="the dataset on which --int8 is checked (default: the one that it was trained on)",
    )
    add("--config", help="the config, if the model has modules of your own. Its code is run")
    add(
        "--overwrite",
        action="store_true",
        help="replace an existing file even if mmrs did not write it",
    )
    add("--json", action="store_true", help="print the result as JSON")
    add_label_arguments(parser, with_gsd=False)
    add_imagery_arguments(parser, "the checkpoint")


def run(args: argparse.Namespace) -> None:
    done = mmrs.export(**keywords_of(args))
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
