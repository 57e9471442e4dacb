"""Check random plots of a layer, or label scenes, in the browser.

The plots serve `mmrs count` and training. With --classes and --out, it begins a new layer,
learns those classes as you mark them, and then maps all the ground.
"""

import argparse
import webbrowser
from contextlib import closing, suppress
from pathlib import Path

from mmrs.cli.imagery_arguments import band_list, value_range
from mmrs.cli.label_arguments import CLASSES
from mmrs.errors import UserError

_OF_LABELLING = (
    *("object_size", "boxes", "point_size", "image_gsd"),
    *("same_ground", "aoi", "aoi_field", "bands", "range"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="input", help="a GeoPackage from `mmrs predict`, or scenes")
    add("--seed", type=int, help="of the plots' order, at the first draw (default: 0)")
    add("--port", type=int, default=0, help="on 127.0.0.1 (default: any that is free)")
    add("--no-browser", action="store_true", help="only print the page's address")
    add(
        "--weights",
        metavar="STARTER",
        help="to learn from as you check: overhead, overhead-open, or none (default: the layer's)",
    )
    add = parser.add_argument_group("a first labelling").add_argument
    add("--classes", **CLASSES, help="the classes to label")
    add("--out", type=Path, metavar="LAYER.gpkg", help="the layer to make, or to go on with")
    add(
        "--object-size",
        type=float,
        metavar="PIXELS",
        help="a plot is ten across (default: a point's size, or 32)",
    )
    shapes = parser.add_mutually_exclusive_group().add_argument
    shapes("--boxes", choices=("upright", "rotated"), help="default: upright")
    shapes("--point-size", type=float, metavar="METRES", help="mark points, of objects this size")
    add("--aoi", type=Path, metavar="FILE", help="draw plots only in this vector file's polygons")
    add("--aoi-field", metavar="FIELD", help="the field that names those polygons")
    add("--image-gsd", type=float, metavar="METRES", help="for points on images with no CRS")
    add("--same-ground", choices=("once", "apart"), help="as for `mmrs predict`")
    add("--bands", type=band_list, metavar="A,B,C", help="the bands to show")
    add("--range", type=value_range, metavar="LOW,HIGH", help="the values that become 0 and 255")


def run(args: argparse.Namespace) -> None:
    from mmrs.review.server import serve
    from mmrs.review.session import Session

    if not 0 <= args.port < 2**16:
        raise UserError(f"There is no port {args.port}.")
    layer = _layer(args)
    session = Session(layer, args.seed)
    if args.weights != "none":
        session.begin_learning(args.weights)
    server, address = serve(session, args.port)
    if session.assistant and (notice := session.assistant.notice):
        print(notice)
    print(f"Check plots at {address}\nEach is saved at once in {layer}. Ctrl-C stops.", flush=True)
    if not args.no_browser:
        webbrowser.open(address)
    with closing(session), suppress(KeyboardInterrupt):
        server.serve_forever()
    print("\nFor the totals, run `mmrs count`; to train on the plots, `mmrs train --data`.")


def _layer(args: argparse.Namespace) -> Path:
    from mmrs.inference.job.progress import ProgressBar
    from mmrs.inference.job.without_model import write_empty_layer
    from mmrs.review.labelling import go_on_labelling

    options = {name: value for name in _OF_LABELLING if (value := getattr(args, name)) is not None}
    if not (args.classes and args.out):
        is_layer = len(args.inputs) == 1 and args.inputs[0].lower().endswith(".gpkg")
        if options or args.classes or args.out or not is_layer:
            raise UserError(
                "Give one GeoPackage from `mmrs predict` or, for a first labelling, scenes with "
                "--classes a,b and --out LAYER.gpkg."
            )
        return Path(args.inputs[0])
    if args.aoi_field and not args.aoi:
        raise UserError("--aoi-field goes with --aoi.")
    if args.image_gsd is not None and not args.point_size:
        raise UserError("--image-gsd goes with --point-size. For boxes, give it to `mmrs train`.")
    if not args.out.exists():
        with ProgressBar() as bar:
            write_empty_layer(args.inputs, args.out, args.classes, bar, **options)
    elif added := go_on_labelling(args.inputs, args.out, args.classes, **options):
        print(f"Added {', '.join(added)} to {args.out}, so its checked plots open again.")
    else:
        print(f"Going on with {args.out}, as it was begun.")
    return args.out
