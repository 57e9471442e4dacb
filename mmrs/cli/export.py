"""`mmrs export`: a checkpoint as a self-contained ONNX model."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mmrs.errors import UserError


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
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from mmrs.inference.inputs import check_not_an_input

    if args.out.suffix.lower() != ".onnx" or args.out.is_dir():
        raise UserError(f"{args.out}: the output must be a file whose name ends in .onnx.")
    check_not_an_input(args.out, [args.checkpoint])

    from mmrs.inference.export.onnx_export import export_onnx
    from mmrs.models.checkpoints import load_model

    model, card = load_model(args.checkpoint, args.config)
    agreement = export_onnx(model, card, args.out)
    if args.json:
        facts = {"out": str(args.out), "img_scale": card.img_scale, "classes": card.classes}
        print(json.dumps({**facts, **asdict(agreement)}, indent=2))
        return
    side = card.img_scale
    print(
        f"Wrote {args.out} ({args.out.stat().st_size / 1e6:.1f} MB), which takes uint8 images "
        f"of shape (batch, {side}, {side}, {card.imagery.channels}).\nonnxruntime agrees with "
        f"PyTorch to "
        f"{agreement.box_error:.1e} px in boxes and {agreement.score_error:.1e} in scores."
    )
