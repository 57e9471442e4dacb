"""Time and memory of scoring generated detections as dense as AI-TOD's. Linux only.

python benchmarks/scoring.py --images 1000
"""

import argparse
import resource
import time

import numpy as np
import psutil

from mmrs.evaluation.matching import Matcher
from mmrs.evaluation.metric import summarise
from mmrs.evaluation.packed import PackedResults, pack
from mmrs.geometry import Boxes, Objects

SIDE, CLASSES, OBJECTS, DETECTIONS, TRIES_PER_OBJECT = 800, 8, 25, 3000, 4
# One class has most of the objects, as vehicles do in AI-TOD.
SHARES = np.array([0.86, *[0.02] * 7])


def generate(images: int) -> tuple[dict, PackedResults]:
    random = np.random.default_rng(0)
    annotations, found = [], {}
    for image in range(images):
        corners = random.uniform(0, SIDE, (DETECTIONS, 2))
        boxes = np.hstack([corners, random.uniform(4, 24, (DETECTIONS, 2))])
        labels = random.choice(CLASSES, DETECTIONS, p=SHARES)
        scores = random.random(DETECTIONS, np.float32) ** 8
        annotations += [
            {"image_id": image, "category_id": label, "bbox": box}
            for box, label in zip(boxes[:OBJECTS].tolist(), labels[:OBJECTS].tolist(), strict=True)
        ]
        tried = np.arange(OBJECTS * TRIES_PER_OBJECT) % OBJECTS
        boxes[: len(tried)] = boxes[tried] + random.normal(0, 0.8, (len(tried), 4))
        labels[: len(tried)], scores[: len(tried)] = labels[tried], random.random(len(tried))
        found[image] = pack(Objects.of(Boxes.from_xywh(boxes), labels, scores))
    coco = {
        "images": [{"id": image} for image in range(images)],
        "categories": [{"id": label, "name": f"class {label}"} for label in range(CLASSES)],
        "annotations": annotations,
    }
    return coco, PackedResults(found, range(CLASSES))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=1000, help="AI-TOD's test split has 14018")
    images = parser.parse_args().images
    before = psutil.Process().memory_info().rss
    labels, results = generate(images)
    start = time.process_time()
    scores = summarise(Matcher(labels, results, "aitod"))
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
    count = scores["detections"]
    print(f"{count:,} detections and {scores['labels']:,} labels, AP {scores['AP']:.4f}")
    print(f"{seconds:.1f} CPU seconds: {1e6 * seconds / count:.2f} microseconds a detection")
    print(f"{peak / 1e6:.0f} MB at the peak, inputs included: {peak / count:.0f} bytes a detection")


if __name__ == "__main__":
    main()
