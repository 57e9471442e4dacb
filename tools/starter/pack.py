#!/usr/bin/env python3
"""Turn a finished run of overhead_distilled.py into the starter model that mmrs ships.

Usage: pack.py RUN/last.pth SIMD_FOLDER
"""

import sys
from dataclasses import replace

import cv2
import numpy as np

from mmrs.datasets import coco_labels, read_dataset
from mmrs.engine.loops.calibration import tta_factor_of
from mmrs.engine.plan.card import large_side
from mmrs.evaluation.matching import Matcher
from mmrs.evaluation.metric import summarise
from mmrs.evaluation.packed import PackedResults, pack
from mmrs.evaluation.thresholds import cut_after
from mmrs.geometry.selection import one_class_each
from mmrs.imagery import PAD_VALUE, Imagery, on_square, read_image, resize_long_side
from mmrs.inference import Detector
from mmrs.inference.backends.pytorch import TorchBackend
from mmrs.models import build_detector, zoo
from mmrs.models.checkpoints import Checkpoint, describe_model, read_checkpoint
from mmrs.settings import load_config, model_settings

# The network takes any size, and a large tile overlaps its neighbours by a large object.
INPUT = 1024
NAME = "overhead"
FILE = zoo.SHIPPED[NAME].file
SIZES = (256, 384, 512, 768, 1024)
LIMITS = (
    "It learned from 449 colour images of airports, harbours and streets. Vehicles, aircraft and "
    "boats of 6 to 200 px are found far better than their kinds are told apart. In satellite "
    "scenes of 0.5 m it finds most aircraft, but few cars. On other aerial images it may miss half "
    "the cars. Its ground resolution is estimated from the length of cars."
)
CAR_METRES = 4.5
COARSEST = 5  # times the images' own resolution: a quarter of their size, and a scale of 0.8

trained, data = read_checkpoint(sys.argv[1]), read_dataset(sys.argv[2])
# Plain MHLDet+, without the parts that only its training had.
settings = model_settings(load_config("overhead"))
model, card = build_detector(settings).eval(), replace(trained.card, model=describe_model(settings))
# Kernels only: a variance can be too large or too small for half precision.
weights = {name: trained.state_dict[name] for name in model.state_dict()}
weights = {name: t.half() if t.ndim == 4 else t for name, t in weights.items()}
model.load_state_dict(weights)


def resizing(size):
    whole = replace(card, img_scale=size, mode="resize", imagery=Imagery())
    return TorchBackend(model, whole)


def scored(records, size):
    detector = Detector(resizing(size), mode="resize", score_thr=0.001, for_scoring=True)
    found = {record.image_id: pack(detector(record.path).objects) for record in records}
    labels = coco_labels(records, data.classes, data.category_ids)
    return summarise(Matcher(labels, PackedResults(found, data.category_ids), data.protocol))


def counting_threshold(records, size):
    """The score at which as many objects are found as were labelled, once the images are turned.

    They were trained on, and score too high at the angles that training showed. One threshold
    serves all classes, since other imagery has another mix of them.
    """
    side = size * 5 // 4  # the diagonal of a 4:3 image
    detector = Detector(resizing(side), mode="resize", score_thr=0.05, for_scoring=True)
    rng, scores = np.random.default_rng(0), []
    for record in records:
        square, _ = on_square(resize_long_side(read_image(record.path), size), side, size, size)
        turn = cv2.getRotationMatrix2D((side / 2, side / 2), rng.uniform(15, 75), 1)
        found = detector(cv2.warpAffine(square, turn, (side, side), borderValue=[PAD_VALUE] * 3))
        scores.append(found.scores[one_class_each(found.objects)])
    return cut_after(np.concatenate(scores), sum(len(record.boxes) for record in records))


# A car that lies along an axis has a box about twice as long as it is wide.
cars = np.vstack([r.counted.boxes.sides[r.labels == 0] for r in data.records("train")])
gsd = round(CAR_METRES / float(np.median(cars.max(1)[cars.max(1) > 1.9 * cars.min(1)])), 2)
# Finer scenes are resampled to the scale at which it does best on the validation list.
best = max((512, 768, 1024), key=lambda size: scored(data.splits["val"], size)["AP"])
threshold = counting_threshold(data.records("train"), best)
card = replace(card, thresholds=[threshold] * len(card.classes))
tta_factor = tta_factor_of(resizing(best), data.splits["val"], None, 8)
scores = {size: scored(data.records("test"), size) for size in SIZES}
figures = (f"{100 * s['AP50']:.1f} / {100 * s['AP']:.1f} at {size}" for size, s in scores.items())
sides = np.vstack([record.counted.boxes.sides for record in data.records("train")])
card = replace(
    card,
    img_scale=INPUT,
    mode="crop",
    imagery=Imagery(gsd=round(gsd * INPUT / best, 2), coarsest_gsd=COARSEST * gsd),
    object_side=float(np.median(sides.prod(1)) ** 0.5 * best / INPUT),
    large_side=large_side(sides * best / INPUT, is_rotated=False),
    tta_factor=tta_factor,
    started_from=NAME,
    terms=zoo.SHIPPED[NAME].terms,
    about={
        "Scores": f"AP50 / AP on the test list of {data.name}, by input size: {', '.join(figures)}",
        "Limits": LIMITS,
    },
)
# Without the paths of the machine that trained it.
run = {**trained.run, "started_from": NAME, "options": {}}
run["settings"] = {key: value for key, value in run["settings"].items() if key != "weights"}
Checkpoint(card, weights, run, trained_on=data.trained_on()).save(FILE)
print(f"{FILE}: {FILE.stat().st_size / 1e6:.1f} MB. {card.about['Scores']}")
