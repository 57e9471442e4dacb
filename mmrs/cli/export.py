"""`mmrs export`: a checkpoint as a self-contained ONNX model."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import mmrs


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "export",
        help="write a checkpoint as a self-contained ONNX model",
        description="Write one ONNX file with normalisation, decoding, classes and a dynamic "
        "batch. It is kept only if onnxruntime agrees with PyTorch.",
    )
    parser.add_argument("checkpoint", type=Path, help="a .pth file from `mmrs train`")
    parser.add_argument("out", type=Path, metavar="OUT.onnx", help="the file to write")
    parser.add_argument("--config", help="a trusted config, for a model with your own modules")
    parser.add_argument("--overwrite", action="store_true", help="replace a file that is not ours")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    out, card, agreement = mmrs.export(
        args.checkpoint, args.out, config=args.config, overwrite=args.overwrite
    )
    if args.json:
        facts = {"out": str(out), "img_scale": card.img_scale, "classes": card.classes}
        print(json.dumps({**facts, **asdict(agreement)}, indent=2))
        return
    side = card.img_scale
    print(
        f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB), which takes uint8 images "
        f"of shape (batch, {side}, {side}, {card.imagery.channels}).\nonnxruntime agrees with "
        f"PyTorch to "
        f"{agreement.box_error:.1e} px in boxes and {agreement.score_error:.1e} in scores."
    )
