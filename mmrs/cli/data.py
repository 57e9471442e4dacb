"""Check a dataset, convert its labels to COCO, or fit anchors to it."""

import argparse
import json
import os
import shutil
import sys
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmrs.cli import add_command
from mmrs.cli.imagery_arguments import band_list
from mmrs.cli.label_arguments import add_label_arguments, label_options
from mmrs.errors import UserError
from mmrs.overwrite import check_replaceable, remove_ours, replacing_ours

if TYPE_CHECKING:
    from mmrs.datasets import LabelledData
    from mmrs.datasets.checks.image_scan import Depth
    from mmrs.datasets.reading import Survey

PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    purpose = "Summarise a dataset, list its problems, and draw some of its labels."
    check = _add_action(actions, "check", purpose, run_check)
    _add_anchor_options(check, "the one that `train --data` would choose")
    check.add_argument(
        "--sheet",
        type=Path,
        metavar="FILE",
        help="where to save the picture of labels (default: work_dirs/data_check/NAME.jpg)",
    )
    check.add_argument(
        "--quick",
        action="store_true",
        help="do not read the pixels, unless a split must be made. This can miss damaged images, "
        "and test images that repeat training ones",
    )
    check.add_argument(
        "--bands",
        type=band_list,
        metavar="A,B,...",
        help="the bands to draw, by name or by number from 1. Every image must have them",
    )
    export = _add_action(
        actions, "export", "Write the labels as COCO JSON, one file for each split.", run_export
    )
    export.add_argument(
        "out_dir", type=Path, metavar="OUT_DIR", help="the folder to write to, outside the dataset"
    )
    for add in (check.add_argument, export.add_argument):
        add(
            "--overwrite",
            action="store_true",
            help="replace existing files even if mmrs did not write them",
        )
    purpose = "Fit K-Means++ anchors to the training split."
    _add_anchor_options(
        _add_action(actions, "anchors", purpose, run_anchors), "1024, or 800 for AI-TOD"
    )


def _add_action(actions: Any, name: str, purpose: str, run: Any) -> argparse.ArgumentParser:
    parser = add_command(actions, name, purpose, run)
    add = parser.add_argument
    add(
        "paths",
        nargs="+",
        type=Path,
        metavar="PATH",
        help="a dataset's folder or label file. Several are joined",
    )
    add("--split", help="how to split AI-TOD (official, paper or v2) or UCAS-AOD (7:2:1 or common)")
    add_label_arguments(parser)
    add("--json", action="store_true", help="print the result as JSON")
    return parser


def _add_anchor_options(parser: argparse.ArgumentParser, usual: str) -> None:
    add = parser.add_argument
    add("--imgsz", type=int, help=f"the network's input size (default: {usual})")
    add(
        "--mode",
        choices=("auto", "resize", "crop"),
        default="auto",
        help="resize shrinks each image to the input size, and crop cuts tiles from it (default: "
        "auto, which chooses by the sizes of the images and objects)",
    )
    add(
        "--levels",
        type=int,
        choices=range(1, 7),
        default=3,
        help="the number of feature levels, each with 3 anchors (default: 3)",
    )
    add("--seed", type=int, default=0, help="the random seed for clustering anchors (default: 0)")


def _survey(args: argparse.Namespace, depth: "Depth | None" = None) -> "Survey":
    from mmrs.datasets.reading import survey

    return survey(args.paths, args.format, depth, split=args.split, **label_options(args))


def _read_sound(args: argparse.Namespace) -> "LabelledData":
    from mmrs.datasets import DataError

    data, problems, *_ = _survey(args)
    if problems:
        raise DataError(data.root, problems)
    for note in data.notes:
        print(note, file=sys.stderr)
    return data


def _plan(data: "LabelledData", args: argparse.Namespace, has_config: bool) -> dict[str, Any]:
    from mmrs.datasets.checks.inspection import describe_plan
    from mmrs.datasets.scale import CPU, GPU

    if (args.imgsz is not None and args.imgsz < 1) or args.seed < 0:
        raise UserError("--imgsz must be positive, and --seed must not be negative.")
    if has_config:
        budget, img_scale = None, args.imgsz or (800 if data.format == "aitod" else 1024)
    else:
        budget, img_scale = GPU if _has_gpu() else CPU, args.imgsz
    return describe_plan(data, budget, img_scale, args.mode, args.image_gsd, args.levels, args.seed)


def _has_gpu() -> bool:
    """Whether `train` would use one. Torch is slow to import, so the driver is asked for first."""
    if not (shutil.which("nvidia-smi") and find_spec("torch")):
        return False
    import torch

    return torch.cuda.is_available()


def _lies_in(path: Path, data: "LabelledData") -> bool:
    """Tell whether a path is in the dataset, by its name or by where its links lead."""
    named, real = Path(os.path.abspath(path)), path.resolve()
    return any(
        named.is_relative_to(root) or real.is_relative_to(root.resolve()) for root in data.roots
    )


def _check_outside(path: Path, data: "LabelledData") -> None:
    if _lies_in(path, data):
        raise UserError(f"{path} is inside the dataset, which is never written to. Choose another.")


def run_check(args: argparse.Namespace) -> None:
    from rich.console import Console
    from rich.progress import track

    from mmrs.datasets import DataError
    from mmrs.datasets.checks import inspection
    from mmrs.datasets.checks.findings import format_findings
    from mmrs.datasets.checks.image_scan import Depth
    from mmrs.datasets.reading import cut_windows

    console = Console(stderr=True)
    progress = partial(track, description="Reading images", console=console, transient=True)
    progress = partial(progress, disable=not console.is_terminal)
    survey = _survey(args, Depth(every_pixel=not args.quick, bands=args.bands, progress=progress))
    as_trained, problems = cut_windows(survey.data), survey.problems
    # Plots are shown one by one, and a lone scene whole.
    data = as_trained if any(record.plots for record in survey.data.all_records) else survey.data
    sheet = _sheet_path(args.sheet, data)
    found = inspection.summarise(data)
    if any(len(record.boxes) for record in inspection.training_records(data)):
        found |= _plan(as_trained, args, has_config=False)
    if not args.quick:
        found |= inspection.compare_pixels(survey)
    bad_files = {problem.file for problem in problems}
    sound = [r for r in data.all_records if r.name not in bad_files and len(r.boxes)]
    if sound:
        # The default place is our own.
        with replacing_ours(sheet, args.overwrite or not args.sheet) as staged:
            _draw_sheet(sound, data, staged, args.bands)
    found["sheet"] = str(sheet) if sound else None
    found["problems"] = [problem._asdict() for problem in problems]

    print(json.dumps(found, indent=2) if args.json else format_findings(found), flush=True)
    if problems:
        raise DataError(data.root, problems)
    if not args.json:
        print(
            "The data can be used, but its splits leak."
            if found.get("leaks")
            else "No problems found."
        )


def _sheet_path(chosen: Path | None, data: "LabelledData") -> Path:
    if chosen:
        if chosen.suffix.lower() not in PICTURE_SUFFIXES:
            raise UserError(f"{chosen}: the sheet's name must end in .jpg or .png.")
        _check_outside(chosen, data)
        return chosen
    folder = Path("work_dirs", "data_check")
    if _lies_in(folder, data):
        folder = Path(tempfile.mkdtemp(prefix="mmrs-"))
    return folder / f"{data.name}.jpg"


def _draw_sheet(records: list, data: "LabelledData", path: Path, bands: list | None) -> None:
    from mmrs.datasets.checks.samples import sample_views
    from mmrs.datasets.rotation import rotated
    from mmrs.plots.detections import draw_boxes, save_sheet
    from mmrs.plots.titles import titled

    views = sample_views([r if r.corners is None else rotated(r) for r in records], bands)
    save_sheet(
        [titled(draw_boxes(image, objects, data.classes), name) for image, objects, name in views],
        path,
    )


def run_export(args: argparse.Namespace) -> None:
    from mmrs.datasets import coco_labels
    from mmrs.datasets.records import SPLITS
    from mmrs.datasets.rotation import are_rotated, rotated
    from mmrs.files import write_json

    data = _read_sound(args)
    _check_outside(args.out_dir, data)
    paths, written = {split: args.out_dir / f"{split}.json" for split in SPLITS}, {}
    for split in data.splits:
        check_replaceable(paths[split], args.overwrite)
    for split in paths.keys() - data.splits:
        remove_ours(paths[split])  # its images may now be in another split
    if are_rotated(data):
        data = data.mapped(lambda record: record if record.corners is None else rotated(record))
    for split, records in data.splits.items():
        with replacing_ours(paths[split], args.overwrite) as staged:
            write_json(staged, coco_labels(records, data.classes, data.category_ids))
        boxes = sum(len(record.boxes) for record in records)
        written[split] = {"file": str(paths[split]), "images": len(records), "boxes": boxes}
    if args.json:
        print(json.dumps({"image_root": str(data.root), "splits": written}, indent=2))
        return
    for entry in written.values():
        print("{file}: {images:,} images, {boxes:,} boxes".format(**entry))
    print(f"File names are relative to {data.root}")


def run_anchors(args: argparse.Namespace) -> None:
    from mmrs.datasets.checks.findings import format_anchors
    from mmrs.datasets.reading import cut_windows

    found = _plan(cut_windows(_read_sound(args)), args, has_config=True)
    print(json.dumps(found, indent=2) if args.json else format_anchors(found))
