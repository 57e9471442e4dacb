"""Detect objects in images, folders or scenes of any size."""

import argparse
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmrs.cli import keywords_of
from mmrs.cli.imagery_arguments import add_imagery_arguments
from mmrs.cli.label_arguments import CLASSES, RENAME
from mmrs.text import counted

if TYPE_CHECKING:
    from mmrs.inference.job.files import Summary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, help="overhead, overhead-open, a .pth checkpoint or an .onnx file")
    add("inputs", nargs="+", metavar="input", help="an image, a folder, or a GeoTIFF's URL")
    add(
        "--out",
        type=Path,
        required=True,
        help="the file to write: .gpkg (which can be reviewed and counted), .geojson, .shp, .kml, "
        ".fgb, .parquet, .csv, .json (COCO) or .zip (DOTA)",
    )
    add(
        "--counts",
        type=Path,
        metavar="FILE.csv",
        help="also write a table of counts by area, scene and class",
    )
    add("--overwrite", action="store_true", help="replace outputs even if they were edited")
    add(
        "--same-ground",
        choices=("once", "apart"),
        help="how to count files that overlap. once: an object in two files is one object. apart: "
        "each folder is a separate visit with its own count (default: decided by the files' dates)",
    )
    add(
        "--score-thr",
        type=float,
        help="keep detections that score above this, from 0 to 1 (default: the model's threshold)",
    )
    add("--classes", **CLASSES, help="keep only these classes, named as before or after --rename")
    add("--rename", **RENAME)
    add(
        "--tta",
        action="store_true",
        help="test-time augmentation: average all 8 flips and quarter turns, for 8 times the work",
    )
    add("--no-preview", action="store_true", help="do not write the picture OUT.preview.jpg")
    add("--config", help="the config, if the model has modules of your own. Its code is run")
    add("--json", action="store_true", help="print the summary as JSON")

    add = add_imagery_arguments(parser, "the model")
    add(
        "--aoi",
        type=Path,
        metavar="FILE",
        help="the area of interest: search only inside the polygons of this vector file",
    )
    add("--aoi-field", metavar="FIELD", help="the field that names those polygons")
    add(
        "--mode",
        choices=("resize", "crop"),
        help="resize: fit each whole image to the model's input. crop: read it in tiles",
    )
    add(
        "--overlap",
        type=int,
        metavar="PX",
        help="how far tiles overlap, in input pixels. Make it larger than your largest object",
    )

    add = parser.add_argument_group("speed").add_argument
    add(
        "--batch",
        type=int,
        dest="batch_size",
        help="the number of tiles in a batch (default: chosen for the device)",
    )
    add("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    add(
        "--exact",
        action="store_true",
        help="compute in fp32 (default: INT8 or bfloat16, if the model has such a variant)",
    )
    add("--half", action="store_true", help="run a checkpoint in float16, for speed on a GPU")
    add(
        "--cuda-graphs",
        action="store_true",
        help="run a checkpoint as a CUDA graph, for speed on a GPU",
    )


def run(args: argparse.Namespace) -> int:
    from mmrs.inference import Detector, predict_files
    from mmrs.inference.job.files import Outputs
    from mmrs.inference.job.progress import ProgressBar
    from mmrs.models.card_text import describe_terms, describe_thresholds

    inputs = [args.model, args.config, args.aoi, *args.inputs]
    Outputs(args.out, args.counts, None, args.overwrite).check(inputs)
    of_job = {name: getattr(args, name) for name in ("counts", "same_ground", "overwrite")}
    detector = Detector(**keywords_of(args, "inputs", "out", "no_preview", *of_job))
    with ProgressBar() as bar:
        if terms := describe_terms(detector.card):
            bar.say(f"About this model: {terms}")
        if args.score_thr is None:
            kept = describe_thresholds(detector.card, args.tta, detector.class_map.new_of)
            bar.say(f"Keeping scores above {kept}")
        if (precision := detector.backend.precision) != "fp32":
            bar.say(f"Computing in {precision}; --exact computes in fp32")
        report = predict_files(detector, args.inputs, args.out, not args.no_preview, bar, **of_job)
    if report is None:  # not the first rank
        return 0
    for message in dict.fromkeys(report.failures.values()):
        print(f"mmrs: {message}", file=sys.stderr)
    print(
        json.dumps(_summary(report, args.tta) | {"precision": precision}, indent=2)
        if args.json
        else _describe(report, args)
    )
    return 1 if report.failures else 0


def _summary(report: "Summary", tta: bool) -> dict[str, Any]:
    from mmrs.inference.outputs.counts import count_rows

    return {
        "out": str(report.out),
        "preview": str(report.preview) if report.preview else None,
        "images": len(report.images),
        "detections": report.detections,
        "counts": report.counts,
        "table": list(count_rows(report.tallies, report.classes)),
        "tta": tta,
        "notes": report.notes,
        "remarks": report.remarks,
        "input_notes": report.input_notes,
        "failed": report.failures,
    }


def _describe(report: "Summary", args: argparse.Namespace) -> str:
    from mmrs.inference.outputs.counts import format_counts

    lines = [format_counts(report.tallies, report.classes), ""] if report.tallies else []
    if report.counts is not None:
        counts = sorted(report.counts.items(), key=lambda item: -item[1])
        lines += [f"{count:>8,}  {name}" for name, count in counts if count]
        total, images = sum(report.counts.values()), report.images_counted
        lines.append(f"{total:>8,}  in all, from {counted(images, 'image')}")
    lines += report.remarks
    written = filter(None, (report.out, args.counts, report.preview))
    lines.append(f"Wrote {' and '.join(map(str, written))}")
    if report.failures:
        lines.append("These were left out in whole or in part. The same command retries them:")
        lines += [f"  {name}" for name in report.failures]
    return "\n".join(lines)
