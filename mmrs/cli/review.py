"""Check random plots of a layer, or label scenes, in the browser.

A plot is a small square of ground in which you check every object. `mmrs count` estimates the
total from these plots, and `mmrs train` can learn from them. With --classes and --out, it starts
a new layer, learns those classes as you mark them, and can then map all the ground.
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
    add(
        "inputs",
        nargs="+",
        metavar="input",
        help="a GeoPackage from `mmrs predict`, or images and folders to label",
    )
    add("--seed", type=int, help="the seed of the plots' random order, set once (default: 0)")
    add("--port", type=int, default=0, help="the page's port on 127.0.0.1 (default: any free one)")
    add("--no-browser", action="store_true", help="print the page's address, and do not open it")
    add(
        "--weights",
        metavar="STARTER",
        help="the pretrained model that learns from your clicks: overhead, overhead-open, or none "
        "for no learning (default: the layer's starter, or overhead for a new layer)",
    )
    add = parser.add_argument_group("labelling new images").add_argument
    add("--classes", **CLASSES, help="the classes to label")
    add("--out", type=Path, metavar="LAYER.gpkg", help="the layer to create or continue")
    add(
        "--object-size",
        type=float,
        metavar="PIXELS",
        help="the width of a typical object. A plot is ten objects across (default: as "
        "--point-size, or 32)",
    )
    shapes = parser.add_mutually_exclusive_group().add_argument
    shapes(
        "--boxes",
        choices=("upright", "rotated"),
        help="mark upright (horizontal) or rotated (oriented) boxes (default: upright)",
    )
    shapes(
        "--point-size",
        type=float,
        metavar="METRES",
        help="mark points instead of boxes, for objects of about this width",
    )
    add("--aoi", type=Path, metavar="FILE", help="put plots only in this vector file's polygons")
    add("--aoi-field", metavar="FIELD", help="the field that names those polygons")
    add(
        "--image-gsd",
        type=float,
        metavar="METRES",
        help="metres per pixel, for points on images that are not georeferenced",
    )
    add(
        "--same-ground",
        choices=("once", "apart"),
        help="how to count files that overlap, as in `mmrs predict`",
    )
    add("--bands", type=band_list, metavar="A,B,C", help="the bands to show, by name or number")
    add(
        "--range",
        type=value_range,
        metavar="LOW,HIGH",
        help="the pixel values that are shown as black and white",
    )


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
    print(f"\nFor the totals, run `mmrs count {layer}`.")


def _layer(args: argparse.Namespace) -> Path:
    from mmrs.inference.job.progress import ProgressBar
    from mmrs.inference.job.without_model import write_empty_layer
    from mmrs.review.labelling import go_on_labelling

    options = {name: value for name in _OF_LABELLING if (value := getattr(args, name)) is not None}
    if not (args.classes and args.out):
        is_layer = len(args.inputs) == 1 and args.inputs[0].lower().endswith(".gpkg")
        if options or args.classes or args.out or not is_layer:
            raise UserError(
                "Give one GeoPackage from `mmrs predict`. To label new images instead, give them "
                "with --classes a,b and --out LAYER.gpkg."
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
