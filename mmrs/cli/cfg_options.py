"""OpenMMLab's `--cfg-options`, without importing mmengine to build the parser."""

import argparse
from typing import Any

from mmrs.errors import UserError


def add_cfg_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="change settings of the config, as in train_cfg.val_interval=10",
    )


def parse_cfg_options(args: argparse.Namespace) -> dict[str, Any]:
    from mmrs.settings.loading import parse_value

    if malformed := [option for option in args.cfg_options if "=" not in option]:
        raise UserError(f"--cfg-options takes KEY=VALUE, not {malformed[0]!r}")
    pairs = (option.split("=", 1) for option in args.cfg_options)
    return {key: parse_value(value) for key, value in pairs}
