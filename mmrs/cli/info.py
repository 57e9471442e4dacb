"""Describe a trained model, or list a config's layers, parameters and FLOPs.

For a trained model it prints the model card: the classes, the imagery that it expects, its
thresholds and its terms of use. Examples: mmrs info overhead; mmrs info mhldet_simd
"""

import argparse
import json
import textwrap
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mmrs.cli.cfg_options import add_cfg_options, parse_cfg_options
from mmrs.models.zoo import SHIPPED, shipped
from mmrs.suites.columns import FLOPS_SIZE
from mmrs.text import format_table

_TRAINED_MODELS = (b"PK", b"\x80", b"\x08")  # how a zip file, a pickle and ONNX begin


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "config",
        nargs="?",
        metavar="MODEL",
        help="a checkpoint, an ONNX file, a config file, or the name of a shipped model or config "
        "(default: list the shipped models)",
    )
    add(
        "--imgsz",
        type=int,
        default=FLOPS_SIZE,
        help="the input size at which FLOPs are counted (default: %(default)s, as in the papers)",
    )
    add_cfg_options(parser)
    add("--json", action="store_true", help="print the figures as JSON")


def run(args: argparse.Namespace) -> None:
    if args.config is None:
        return _list_shipped(args.json)
    if weights := shipped(args.config):
        return _print_card(weights.exported, args.json)
    if (path := Path(args.config)).is_file():
        with path.open("rb") as file:
            if file.read(2).startswith(_TRAINED_MODELS):
                return _print_card(path, args.json)
    return _print_layers(args)


def _list_shipped(as_json: bool) -> None:
    terms = {name: weights.terms for name, weights in SHIPPED.items()}
    lines = (
        textwrap.fill(f"{n:<15}{t}", 100, subsequent_indent=" " * 15) for n, t in terms.items()
    )
    print(json.dumps(terms, indent=2) if as_json else "\n".join(lines))


def _print_card(path: Path, as_json: bool) -> None:
    from mmrs.inference.backends.onnx_file import OnnxFile, is_onnx
    from mmrs.models.card_text import describe_card
    from mmrs.models.ultralytics_files import refuse_ultralytics_checkpoint

    checked: Sequence[str] = ()
    if is_onnx(path):
        file = OnnxFile.read(path)
        card, run, checked = file.card, file.training.get("run", {}), file.checked
    else:
        refuse_ultralytics_checkpoint(path)
        from mmrs.models.checkpoints import read_checkpoint

        checkpoint = read_checkpoint(path)
        card, run = checkpoint.card, checkpoint.run
    print(
        json.dumps({**card.to_dict(), "run": run, "checked": checked}, indent=2)
        if as_json
        else describe_card(card, run, checked)
    )


def _print_layers(args: argparse.Namespace) -> None:
    from mmrs.settings import config_name, load_config, model_settings
    from mmrs.suites.complexity import count

    cfg = load_config(args.config, parse_cfg_options(args))
    counts = count(model_settings(cfg), args.imgsz)
    info = {
        "config": config_name(cfg),
        "classes": cfg.num_classes,
        "params": counts.params,
        "frozen_params": counts.frozen_params,
        "params_in_training": counts.params_in_training,
        "gflops": counts.gflops,
        "imgsz": counts.size,
        "layers": [asdict(layer) for layer in counts.layers],
    }
    print(json.dumps(info, indent=2) if args.json else _describe(info))


def _describe(info: dict[str, Any]) -> str:
    rows = [("layer", "type", "output (C x H x W)", "parameters", "GFLOPs")]
    for layer in info["layers"]:
        output = " x ".join(map(str, layer["output"] or ()))
        figures = f"{layer['params']:,}", f"{layer['gflops']:.3f}"
        rows.append((layer["name"], layer["type"], output, *figures))
    rows.append(("total", "", "", f"{info['params']:,}", f"{info['gflops']:.3f}"))
    lines = [
        format_table(rows, left=(0, 1)),
        "",
        f"{info['config']}, {info['classes']} classes. FLOPs are torch's count, two for each "
        f"multiply-add, at {info['imgsz']} x {info['imgsz']}.",
    ]
    if info["frozen_params"]:
        lines.append(f"Of the parameters, {info['frozen_params']:,} are frozen.")
    if info["params_in_training"] != info["params"]:
        lines.append(f"Before RepVGG's branches are merged: {info['params_in_training']:,}.")
    return "\n".join(lines)
