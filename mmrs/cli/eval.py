"""Compute mAP from any detector's results in COCO format.

Every labelled image is scored, so the objects in an image with no result count as missed.
Example: mmrs eval instances_test.json results.json
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from mmrs.cli.label_arguments import add_label_arguments, label_options
from mmrs.errors import UserError
from mmrs.overwrite import replacing_ours

PROTOCOLS = ("auto", "coco", "aitod", "dota")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("labels", type=Path, help="the ground truth: a COCO JSON file, or a dataset folder")
    add("predictions", type=Path, help="the detections, as a JSON file of COCO results")
    add(
        "--protocol",
        choices=PROTOCOLS,
        help="the rules of scoring. coco keeps 100 detections per image and class, aitod 1,500. "
        "auto is coco, with a higher limit where images have more objects. dota follows the "
        "DOTA devkit (default: the dataset's protocol if it has one, or else auto)",
    )
    add(
        "--split",
        choices=("train", "val", "test"),
        help="which images of a dataset folder to score (default: test)",
    )
    add(
        "--plots",
        type=Path,
        metavar="DIR",
        help="save precision-recall curves and a confusion matrix in this folder",
    )
    add(
        "--overwrite",
        action="store_true",
        help="replace existing plots even if mmrs did not write them",
    )
    add("--json", action="store_true", help="print the scores as JSON")
    add_label_arguments(parser)


def _labels_of_folder(args: argparse.Namespace, predictions: Any) -> tuple[dict[str, Any], str]:
    from mmrs.datasets import read_dataset
    from mmrs.evaluation.results_files import labels_for

    data = read_dataset(args.labels, args.format, **label_options(args))
    split = args.split or "test"
    if strips := [record.name for record in data.records(split) if record.cut_from]:
        print(f"Only a strip is scored: {', '.join(strips[:3])}", file=sys.stderr)
    return labels_for(predictions, data, split), data.protocol


def run(args: argparse.Namespace) -> None:
    from mmrs.datasets.parsing.text import load_json
    from mmrs.evaluation import format_scores
    from mmrs.evaluation.metric import summarise
    from mmrs.evaluation.results_files import match_results

    predictions = load_json(args.predictions)
    if args.labels.is_dir():
        labels, protocol = _labels_of_folder(args, predictions)
    elif args.split or args.format or label_options(args):
        flag = "--split" if args.split else "A setting for labels"
        raise UserError(f"{flag} needs a dataset folder, and {args.labels} is not one.")
    else:
        labels, protocol = load_json(args.labels), "auto"
    matcher = match_results(labels, predictions, args.protocol or protocol)
    scores = summarise(matcher)
    if args.plots:
        from mmrs.plots.scores import plot_scores

        with tempfile.TemporaryDirectory() as folder:
            plot_scores(matcher, scores, folder)
            for plot in sorted(Path(folder).iterdir()):
                with replacing_ours(args.plots / plot.name, args.overwrite) as staged:
                    shutil.copyfile(plot, staged)
    print(json.dumps(scores, indent=2) if args.json else format_scores(scores))
