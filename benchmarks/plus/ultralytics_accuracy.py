"""Trains an Ultralytics model from scratch on SIMD's files, and writes results for `mmrs eval`.

Usage, in Ultralytics' environment: ultralytics_accuracy.py SIMD_FOLDER OUT_DIR yolov8s IMGSZ EPOCHS
"""

import json
import shutil
import sys
from pathlib import Path

from ultralytics import YOLO

source, out = (Path(argument).resolve() for argument in sys.argv[1:3])
name, size, epochs = sys.argv[3], int(sys.argv[4]), int(sys.argv[5])


def listed(*splits):
    return [source / line for s in splits for line in (source / f"{s}.txt").read_text().split()]


# Copies, since Ultralytics writes its cache and its repairs of JPEG files among the images.
(out / "train").mkdir(parents=True)
for image in listed("training", "validation"):
    for file in (image, image.with_suffix(".txt")):
        shutil.copyfile(file, out / "train" / file.name)
classes = (source / "simd-classes.txt").read_text().split()
description = {"path": str(out), "train": "train", "val": "train", "names": classes}
(out / "data.yaml").write_text(json.dumps(description))

trained = YOLO(f"{name}.yaml")
settings = dict(imgsz=size, epochs=epochs, batch=4, nbs=4, pretrained=False, val=False, plots=False)
trained.train(data=str(out / "data.yaml"), project=str(out), **settings)
model, images, results = YOLO(trained.trainer.last), [], []
for number, image in enumerate(listed("testing")):
    (found,) = model.predict(image, imgsz=size, conf=0.001, verbose=False)
    images.append({"id": number, "file_name": image.name})
    results += [
        {"image_id": number, "category_id": int(c), "bbox": [x, y, x2 - x, y2 - y], "score": score}
        for x, y, x2, y2, score, c in found.boxes.data.tolist()
    ]
categories = [{"id": number, "name": label} for number, label in enumerate(classes)]
coco = {"images": images, "categories": categories, "annotations": results}
(out / "results.json").write_text(json.dumps(coco))
