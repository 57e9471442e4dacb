"""`mmrs info`: a model's layers, parameters and FLOPs."""

import argparse
import json
from dataclasses import asdict
from typing import Any

from mmrs.cli.cfg_options import add_cfg_options, parse_cfg_options
from mmrs.suites.columns import FLOPS_SIZE


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "info",
        help="list a model's layers, parameters and FLOPs",
        description="List a model's layers, parameters and FLOPs. Needs no data and no weights.",
    )
    parser.add_argument("config", help="a config file, or the name of a shipped one")
    parser.add_argument(
        "--imgsz",
        type=int,
        default=FLOPS_SIZE,
        help="the input size to count at (default: %(default)s, as in the papers)",
    )
    add_cfg_options(parser)
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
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
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    layout = "  ".join(f"{{:{side}{width}}}" for side, width in zip("<<>>>", widths, strict=True))
    lines = [layout.format(*row) for row in rows]
    lines += [
        "",
        f"{info['config']}, {info['classes']} classes. Parameters are the trainable ones; FLOPs "
        f"are 2 x convolution MACs at {info['imgsz']} x {info['imgsz']}.",
    ]
    if info["frozen_params"]:
        lines.append(f"Another {info['frozen_params']:,} parameters are frozen.")
    if info["params_in_training"] != info["params"]:
        lines.append(f"Before RepVGG's branches are merged: {info['params_in_training']:,}.")
    return "\n".join(lines)
