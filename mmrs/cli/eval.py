"""`mmrs eval`: score any detector's COCO-format results."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from mmrs.cli.label_arguments import add_label_arguments, label_options
from mmrs.errors import UserError

PROTOCOLS = ("auto", "coco", "aitod", "dota")


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "eval",
        help="score any detector's COCO-format results",
        description="Score any detector's COCO-format results on every image of the labels.",
    )
    parser.add_argument("labels", type=Path, help="a COCO JSON file, or a dataset folder")
    parser.add_argument("predictions", type=Path, help="a COCO results JSON file")
    parser.add_argument(
        "--protocol",
        choices=PROTOCOLS,
        help="coco keeps 100 detections per image and class, aitod 1,500, auto is coco with "
        "a cap that fits the labels, and dota is its devkit's (default: a dataset folder's own "
        "protocol, else auto)",
    )
    parser.add_argument(
        "--split",
        choices=("train", "val", "test"),
        help="which images of a dataset folder to score (default: test)",
    )
    parser.add_argument("--plots", type=Path, metavar="DIR", help="draw PR curves and confusions")
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")
    add_label_arguments(parser)
    parser.set_defaults(run=run)


def _labels_of_folder(args: argparse.Namespace, predictions: Any) -> tuple[dict[str, Any], str]:
    from mmrs.datasets import DataError, coco_labels
    from mmrs.datasets.reading import survey_dataset
    from mmrs.datasets.rotation import rotated
    from mmrs.datasets.splits.lone_scene import cut_lone_scene, in_whole_scene, is_lone_scene
    from mmrs.evaluation.columns import file_names, has_turned_boxes

    whole, problems = survey_dataset(args.labels, args.format, **label_options(args))
    if problems:
        raise DataError(whole.root, problems)
    data = cut_lone_scene(whole) if is_lone_scene(whole) else whole
    records = data.records(args.split or "test")
    # `mmrs test` gives results in a strip's own pixels, and `predict` in the whole scene's.
    names = file_names(predictions)
    if strips := [record for record in records if record.cut_from]:
        if names and not names & {Path(record.name).name for record in strips}:
            scenes = {record.path: record for record in whole.splits["train"]}
            records = [in_whole_scene(r, scenes[r.cut_from]) if r.cut_from else r for r in records]
        print(f"Only a strip is scored: {', '.join(r.name for r in strips[:3])}", file=sys.stderr)
    if has_turned_boxes(predictions):
        records = list(map(rotated, records))
    return coco_labels(records, data.classes, data.category_ids), data.protocol


def run(args: argparse.Namespace) -> None:
    from mmrs.datasets.formats.text import load_json
    from mmrs.evaluation import format_scores
    from mmrs.evaluation.conventions import check_box_convention
    from mmrs.evaluation.matching import Matcher
    from mmrs.evaluation.metric import summarise

    predictions = load_json(args.predictions)
    if args.labels.is_dir():
        labels, protocol = _labels_of_folder(args, predictions)
    elif args.split or args.format or label_options(args):
        flag = "--split" if args.split else "A setting for labels"
        raise UserError(f"{flag} needs a dataset folder, and {args.labels} is not one.")
    else:
        labels, protocol = load_json(args.labels), "auto"
    matcher = Matcher(labels, predictions, args.protocol or protocol)
    check_box_convention(matcher.labels, matcher.detections)
    scores = summarise(matcher)
    if args.plots:
        from mmrs.plots.scores import plot_scores

        plot_scores(matcher, scores, args.plots)
    print(json.dumps(scores, indent=2) if args.json else format_scores(scores))
