"""`mmrs eval`: score any detector's COCO-format results."""

import argparse
import json
from pathlib import Path
from typing import Any

from mmrs.errors import UserError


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
        choices=("auto", "coco", "aitod"),
        help="coco keeps 100 detections per image and class, aitod 1,500, and auto is coco with "
        "a cap that fits the labels (default: a dataset folder's own protocol, else auto)",
    )
    parser.add_argument(
        "--split",
        choices=("train", "val", "test"),
        help="which images of a dataset folder to score (default: test)",
    )
    parser.add_argument("--plots", type=Path, metavar="DIR", help="draw PR curves and confusions")
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from mmrs.datasets.formats.text import load_json
    from mmrs.evaluation import format_scores
    from mmrs.evaluation.conventions import check_box_convention
    from mmrs.evaluation.matching import Matcher
    from mmrs.evaluation.metric import summarise

    predictions = load_json(args.predictions)
    if args.labels.is_dir():
        from mmrs.datasets import coco_labels, read_dataset

        data = read_dataset(args.labels)
        labels = coco_labels(data.records(args.split or "test"), data.classes, data.category_ids)
        protocol: str = data.protocol
    elif args.split:
        raise UserError(f"--split needs a dataset folder, and {args.labels} is not one.")
    else:
        labels, protocol = load_json(args.labels), "auto"
    matcher = Matcher(labels, predictions, args.protocol or protocol)
    check_box_convention(matcher.labels, matcher.detections)
    scores = summarise(matcher)
    if args.plots:
        from mmrs.plots.scores import plot_scores

        plot_scores(matcher, scores, args.plots)
    print(json.dumps(scores, indent=2) if args.json else format_scores(scores))
