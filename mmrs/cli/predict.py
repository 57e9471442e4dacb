"""`mmrs predict`: images, folders or scenes to a map layer or a table."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mmrs.inference.jobs import Summary


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "predict",
        help="detect objects in images, folders or GeoTIFF scenes",
        description="Detect objects in images, folders or scenes of any size.",
    )
    add = parser.add_argument
    add("model", type=Path, help="a .pth checkpoint, or an .onnx file from `mmrs export`")
    add("inputs", type=Path, nargs="+", metavar="input", help="an image, a raster or a folder")
    add("--out", type=Path, required=True, help="a .gpkg, .geojson, .csv or COCO .json file")
    add("--score-thr", type=float, default=0.25, help="keep scores above this (default: 0.25)")
    add("--tta", action="store_true", help="merge all 8 flips and quarter turns: 8x the work")
    add("--no-preview", action="store_true", help="draw no OUT.preview.jpg")
    add("--config", help="a trusted config, for a model with your own modules")
    add("--json", action="store_true", help="print the summary as JSON")

    add = parser.add_argument_group("scenes").add_argument
    add("--gsd", type=float, metavar="METRES", help="resample to this many metres a pixel")
    add("--aoi", type=Path, metavar="FILE", help="search only in this vector file's polygons")
    add("--bands", type=band_list, metavar="R,G,B", help="one band or three, counted from 1")
    add(
        "--mode", choices=("resize", "crop"), help="fit images whole, or tile (default: as trained)"
    )
    add("--overlap", type=int, metavar="PX", help="tiles' overlap (default: a fifth of the input)")

    add = parser.add_argument_group("speed").add_argument
    add("--batch", type=int, help="tiles per batch (default: suits the device)")
    add("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    add("--half", action="store_true", help="half precision")
    add("--cuda-graphs", action="store_true", help="replay CUDA graphs")
    parser.set_defaults(run=run)


def band_list(text: str) -> list[int]:
    return [int(band) for band in text.replace(",", " ").split()]


def run(args: argparse.Namespace) -> int:
    from mmrs.inference import Detector, predict_files
    from mmrs.inference.inputs import check_not_an_input
    from mmrs.inference.progress import ProgressBar
    from mmrs.inference.writers import check_output

    check_not_an_input(args.out, [args.model, args.config, args.aoi, *args.inputs])
    check_output(args.out)
    detector = Detector(
        args.model,
        config=args.config,
        score_thr=args.score_thr,
        mode=args.mode,
        gsd=args.gsd,
        bands=args.bands,
        aoi=args.aoi,
        overlap=args.overlap,
        batch_size=args.batch,
        device=args.device,
        half=args.half,
        cuda_graphs=args.cuda_graphs,
        tta=args.tta,
    )
    with ProgressBar() as bar:
        report = predict_files(detector, args.inputs, args.out, not args.no_preview, bar)
    if report is None:  # not the first rank
        return 0
    print(json.dumps(_summary(report, args.tta), indent=2) if args.json else _describe(report))
    return 1 if report.failures else 0


def _summary(report: "Summary", tta: bool) -> dict[str, Any]:
    return {
        "out": str(report.out),
        "preview": str(report.preview) if report.preview else None,
        "images": len(report.predictions),
        "detections": sum(report.counts.values()),
        "counts": report.counts,
        "tta": tta,
        "notes": {found.source: found.notes for found in report.predictions if found.notes},
        "failed": report.failures,
    }


def _describe(report: "Summary") -> str:
    counts = sorted(report.counts.items(), key=lambda item: -item[1])
    total, images = sum(report.counts.values()), len(report.predictions)
    lines = [f"{count:>8,}  {name}" for name, count in counts if count]
    lines.append(f"{total:>8,}  in all, from {images:,} image{'s' * (images != 1)}")
    lines.append(f"Wrote {report.out}" + (f" and {report.preview}" if report.preview else ""))
    if report.failures:
        lines += ["Left out, for the reasons above:", *(f"  {name}" for name in report.failures)]
    return "\n".join(lines)
