"""A whole scene, file to file, against the bare network and SAHI, with the same weights.

    python benchmarks/scene.py train AIRBUS_FOLDER work_dirs/airbus
    python benchmarks/scene.py compare work_dirs/airbus
    python benchmarks/scene.py starter AIRBUS_FOLDER work_dirs/starter

AIRBUS_FOLDER holds scenes of the Airbus aircraft sample and their COCO annotations.json. The last
two scenes by name are only ever scored. SAHI is a peer, not a dependency: put it on PYTHONPATH.
"""

import argparse
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import rasterio
import torch
from interleaving import median_seconds
from PIL import Image
from rasterio.transform import Affine

import mmrs.cli
from mmrs.evaluation import score
from mmrs.files import write_json
from mmrs.geometry import Objects
from mmrs.imagery import letterbox, read_image, resize
from mmrs.inference import Detector, predict_files
from mmrs.inference.export.onnx_export import export_onnx
from mmrs.models import zoo
from mmrs.models.card import USUAL_SCORE_THR
from mmrs.models.checkpoints import load_model

SHRINK = 4  # aircraft are then about 28 px, and a CPU learns them in minutes
NATIVE_GSD = 0.5
SCORING_THR = 0.001
# Fixed before the first run, and never tuned.
CONFIG = """
_base_ = "mmrs::mhldet/mhldet_simd.py"
data = dict(mode="crop")
img_scale = 256
train_cfg = dict(max_epochs=130, val_interval=130)
optim_wrapper = dict(optimizer=dict(_delete_=True, type="AdamW", lr=0.002, weight_decay=0.01))
default_hooks = dict(param_scheduler=dict(warmup_bias_lr=None))
augmentation = dict(scale=(0.75, 1.3), mixup=0.0, flip_vertical=0.5, transpose=0.5)
"""


def train(airbus: Path, work: Path) -> None:
    coco = json.loads((airbus / "annotations.json").read_text())
    images = sorted(coco["images"], key=lambda image: image["file_name"])
    for split, members in (("train", images[:-2]), ("val", images[-2:])):
        folder = work / "data" / split
        folder.mkdir(parents=True, exist_ok=True)
        shrunk = [_shrink(airbus, image, folder) for image in members]
        ids = {image["id"] for image in members}
        annotations = [
            {**each, "bbox": [v / SHRINK for v in each["bbox"]], "area": each["area"] / SHRINK**2}
            for each in coco["annotations"]
            if each["image_id"] in ids
        ]
        labels = {"images": shrunk, "annotations": annotations, "categories": coco["categories"]}
        write_json(folder / "annotations.json", labels)
    places = ["--data", str(work / "data"), "--work-dir", str(work / "run")]
    (work / "aircraft.py").write_text(CONFIG)
    raise SystemExit(mmrs.cli.main(["train", str(work / "aircraft.py"), *places]))


def _shrink(airbus: Path, image: dict, folder: Path) -> dict:
    width, height = image["width"] // SHRINK, image["height"] // SHRINK
    name = Path(image["file_name"]).with_suffix(".png").name
    Image.fromarray(resize(read_image(airbus / image["file_name"]), width, height)).save(
        folder / name
    )
    return {"id": image["id"], "file_name": name, "width": width, "height": height}


def sahi_predictor(checkpoint: Path, score_thr: float) -> Callable[[Path], list[dict]]:
    """SAHI at its defaults, around the model as training left it, with mmrs's tile and overlap."""
    from sahi.models.base import DetectionModel
    from sahi.predict import get_sliced_prediction
    from sahi.prediction import ObjectPrediction

    network, card = load_model(checkpoint)
    network.test_cfg["score_thr"] = score_thr

    class Adapter(DetectionModel):
        def set_model(self, model, **kwargs):
            self.model = model.to(self.device)

        def perform_inference(self, image):
            square, place = letterbox(image, card.img_scale)
            pixels = torch.from_numpy(square).to(self.device).permute(2, 0, 1)[None].contiguous()
            found = self.model.detect(self.model.data_preprocessor.normalise(pixels))[0].cpu()
            found = place.restore(Objects.of(found.bboxes.numpy(), 0, found.scores.numpy()))
            boxes = found.boxes.envelopes.tolist()
            self._original_predictions = zip(boxes, found.scores.tolist(), strict=True)

        def _create_object_prediction_list_from_original_predictions(
            self, shift_amount_list, full_shape_list
        ):
            shift, shape = np.ravel(shift_amount_list).tolist(), np.ravel(full_shape_list).tolist()
            place = {"shift_amount": shift, "full_shape": shape}
            self._object_prediction_list_per_image = [
                [
                    ObjectPrediction(box, 1, card.classes[0], score=confidence, **place)
                    for box, confidence in self._original_predictions
                ]
            ]

    adapter, side = Adapter(model=network, confidence_threshold=score_thr), card.img_scale
    return lambda path: get_sliced_prediction(
        str(path), adapter, side, side, verbose=0
    ).to_coco_predictions()


def compare_accuracy(work: Path, models: dict[str, Path]) -> None:
    labels = json.loads((work / "data/val/annotations.json").read_text())
    files = {image["id"]: work / "data/val" / image["file_name"] for image in labels["images"]}
    print(f"Two held-out scenes, {len(labels['annotations'])} aircraft")
    for threshold in (SCORING_THR, USUAL_SCORE_THR):
        results = {}
        for name, model in models.items():
            detector = Detector(model, score_thr=threshold)
            predict_files(detector, list(files.values()), work / "found.json", preview=False)
            results[name] = json.loads((work / "found.json").read_text())
        sahi = sahi_predictor(models["mmrs .pth"], threshold)
        results["SAHI"] = [
            {**found, "image_id": image_id}
            for image_id, path in files.items()
            for found in sahi(path)
        ]
        for name, predictions in results.items():
            scores = score(labels, predictions)
            figures = f"AP50 {scores['AP50']:.3f}  AP {scores['AP']:.3f}"
            print(f"  above {threshold:<6} {name:<11} {figures}")


def compare_speed(
    scene: Path, models: dict[str, Path], rounds: int, score_thr: float | None, with_sahi: bool
) -> None:
    work = scene.parent
    contenders: dict[str, Callable] = {}
    if with_sahi:
        sahi = sahi_predictor(models["mmrs .pth"], USUAL_SCORE_THR)
        contenders["SAHI"] = lambda: write_json(work / "sahi.json", sahi(scene))
    for name, model in models.items():
        detector = Detector(model, score_thr=score_thr)
        job = detector.prepare(scene)
        with job.scene:
            tiles = np.stack([job.scene.read((x, y, r - x, b - y)) for x, y, r, b in job.tiles])
        contenders[name] = partial(predict_files, detector, [scene], work / "found.gpkg")
        contenders[f"{name} bare"] = partial(_run_bare, detector, tiles)

    taken = median_seconds(contenders, rounds, on_gpu=torch.cuda.is_available())
    print(f"{scene.name}, {len(tiles)} tiles, {torch.get_num_threads()} threads")
    if with_sahi:
        print(f"  {'SAHI':<11} {len(tiles) / taken['SAHI']:5.1f} tiles/s")
    for name in models:
        against = f", {taken['SAHI'] / taken[name]:.2f}x SAHI" if with_sahi else ""
        print(
            f"  {name:<11} {len(tiles) / taken[name]:5.1f} tiles/s, "
            f"{taken[f'{name} bare'] / taken[name]:.0%} of its bare network{against}"
        )


@torch.inference_mode()
def _run_bare(detector: Detector, tiles: np.ndarray) -> None:
    """The folded network alone, on tiles that are already in memory."""
    for start in range(0, len(tiles), detector.batch_size):
        list(detector.backend.decode(tiles[start : start + detector.batch_size], 0.25))


def _write_mosaic(work: Path) -> Path:
    scenes = [read_image(path) for path in sorted(work.glob("data/*/*.png"))]
    pixels = np.vstack([np.hstack(scenes[:4]), np.hstack(scenes[4:8])])
    return _write_scene(work / "mosaic.tif", pixels, NATIVE_GSD * SHRINK)


def _write_scene(path: Path, pixels: np.ndarray, gsd: float) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    profile = {"crs": "EPSG:32631", "transform": Affine(gsd, 0, 500_000, 0, -gsd, 5_000_000)}
    profile |= {"height": pixels.shape[0], "width": pixels.shape[1], "count": 3, "dtype": "uint8"}
    with rasterio.open(path, "w", tiled=True, compress="deflate", **profile) as file:
        file.write(pixels.transpose(2, 0, 1))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(dest="command", required=True)
    training, comparing, shipped = map(commands.add_parser, ("train", "compare", "starter"))
    comparing.add_argument("--no-sahi", action="store_true", help="time only mmrs")
    for command in (training, shipped):
        command.add_argument("airbus", type=Path)
    for command in (comparing, shipped):
        command.add_argument("--rounds", type=int, default=3)
    for command in (training, comparing, shipped):
        command.add_argument("work", type=Path)
    args = parser.parse_args()
    if args.command == "train":
        train(args.airbus, args.work)
    if args.command == "starter":
        pixels = read_image(min(args.airbus.glob("*.jpg")))
        scene = _write_scene(args.work / "scene.tif", pixels, NATIVE_GSD)
        checkpoint, score_thr, with_sahi = zoo.located("overhead"), None, False
    else:
        scene = _write_mosaic(args.work)
        checkpoint, with_sahi = args.work / "run/last.pth", not args.no_sahi
        score_thr = USUAL_SCORE_THR
    models = {"mmrs .pth": checkpoint, "mmrs .onnx": args.work / "model.onnx"}
    export_onnx(*load_model(checkpoint), models["mmrs .onnx"])
    if with_sahi:
        compare_accuracy(args.work, models)
    compare_speed(scene, models, args.rounds, score_thr, with_sahi)


if __name__ == "__main__":
    main()
