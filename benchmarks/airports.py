"""The Airbus aircraft scenes as an analyst would have them: GeoTIFFs, and labels in a GeoPackage.

    python benchmarks/airports.py prepare AIRBUS_FOLDER work_dirs/airports
    mmrs train mhldet_plus_simd --data work_dirs/airports/labelled --gsd 2 --imgsz 256 \\
        --epochs 40 --work-dir work_dirs/airports/run
    python benchmarks/airports.py count work_dirs/airports work_dirs/airports/run/best.pth

The sample has no georeference, so its 0.5 m scenes are laid out 10 km apart in the open sea. The
last two by name are never trained on, and are also saved at other resolutions.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pyogrio
import rasterio
import shapely

from mmrs import Detector
from mmrs.geometry import Boxes, Georeference, scaling
from mmrs.imagery import read_image, resize

CRS, NATIVE, RESOLUTIONS, HELD_OUT = "EPSG:32625", 0.5, (0.3, 0.5, 1.0, 1.5), 2


def write_scene(path: Path, pixels: np.ndarray, place: int, gsd: float) -> Georeference:
    side = round(len(pixels) * NATIVE / gsd)
    transform = rasterio.Affine(gsd, 0, 400_000 + 10_000 * place, 0, -gsd, 4_000_000)
    path.parent.mkdir(parents=True, exist_ok=True)
    shape = {"width": side, "height": side, "count": 3, "dtype": "uint8", "tiled": True}
    with rasterio.open(path, "w", crs=CRS, transform=transform, **shape) as file:
        file.write(resize(pixels, side, side).transpose(2, 0, 1))
    return Georeference(side, side, transform)


def prepare(airbus: Path, work: Path) -> None:
    coco, truth, polygons = json.loads((airbus / "annotations.json").read_text()), {}, []
    images = sorted(coco["images"], key=lambda image: image["file_name"])
    for place, image in enumerate(images):
        own = [each["bbox"] for each in coco["annotations"] if each["image_id"] == image["id"]]
        boxes, name = Boxes.from_xywh(own), f"airport{place}.tif"
        boxes = boxes[boxes.suppress(0.8)]  # one scene is labelled twice
        pixels, truth[name] = read_image(airbus / image["file_name"]), boxes.values.tolist()
        if place < len(images) - HELD_OUT:
            where = write_scene(work / "labelled" / name, pixels, place, NATIVE)
            polygons += list(shapely.polygons(where.to_map(boxes.corners)))
        else:
            for gsd in RESOLUTIONS:
                write_scene(work / f"unseen_{gsd}" / name, pixels, place, gsd)
    classes = [np.array(["aircraft"] * len(polygons), object)]
    layer = work / "labelled" / "labels.gpkg"
    pyogrio.raw.write(
        layer, shapely.to_wkb(polygons), classes, ["class"], crs=CRS, geometry_type="Polygon"
    )
    (work / "truth.json").write_text(json.dumps(truth))


def count(work: Path, model: Path, **options: object) -> None:
    truth, detector = json.loads((work / "truth.json").read_text()), Detector(model, **options)
    for folder, gsd in [("labelled", NATIVE), *((f"unseen_{gsd}", gsd) for gsd in RESOLUTIONS)]:
        rows = []
        for scene in sorted((work / folder).glob("*.tif")):
            labels = Boxes(truth[scene.name]).mapped(scaling(NATIVE / gsd, NATIVE / gsd))
            found = detector(scene).objects.boxes
            rows.append((len(labels), len(found), (labels.overlap(found) >= 0.5).any(1).sum()))
        labelled, counted, hit = np.sum(rows, axis=0)
        each = ", ".join(f"{found}/{labels}" for labels, found, _ in rows)
        print(f"{folder:<11} counted {counted} of {labelled} ({each}), recall {hit / labelled:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("command", choices=("prepare", "count"))
    parser.add_argument("paths", type=Path, nargs=2)
    parser.add_argument("--score-thr", type=float)
    parser.add_argument("--tta", action="store_true")
    args = parser.parse_args()
    if args.command == "prepare":
        prepare(*args.paths)
    else:
        count(*args.paths, score_thr=args.score_thr, tta=args.tta)
