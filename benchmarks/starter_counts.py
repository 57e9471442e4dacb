"""The starters' counts, with no flags, on sources that neither was trained or tuned on.

Usage: starter_counts.py MODEL UCAS_AOD AIRBUS DOTA [PICTURES]

MODEL may be an ONNX file of a model that learned DOTA's classes.
Only a class that an image's source labels is counted in it, and a hit overlaps a label by 0.3.
The last column is the most that a source's count changes when its images are padded by a third or
two thirds of a tile, which moves the grid of tiles.
"""

import sys
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from mmrs import Detector
from mmrs.datasets import read_dataset
from mmrs.geometry import Objects
from mmrs.imagery import PAD_VALUE, read_image

sys.path.append(str(Path(__file__).parents[1] / "tools" / "starter"))
from reporting import Hits

FAMILIES = {"plane": "aircraft", "aircraft": "aircraft", "airplane": "aircraft", "ship": "boat"}
FAMILIES |= dict.fromkeys(
    ("car", "small-vehicle", "large-vehicle", "small vehicle", "large vehicle"), "vehicle"
)
SHIFTS = (0, 341, 683)


def count(title, data, detector, pictures=None):
    pairs = defaultdict(list)
    for record in data.all_records:
        labelled = record.objects[record.objects.boxes.suppress(0.8)]  # a scene is labelled twice
        labelled = Objects.of(labelled.boxes.envelopes, labelled.labels)
        names = np.array([FAMILIES.get(name.lower(), "") for name in data.classes])[labelled.labels]
        if not (family := max(set(names) - {""}, key=list(names).count, default=None)):
            continue
        for shift in SHIFTS:
            pixels = cv2.copyMakeBorder(
                read_image(record.path), shift, 0, shift, 0, 0, value=[PAD_VALUE] * 3
            )
            found = detector(pixels)
            if pictures and not shift:
                detector(record.path).plot(Path(pictures, f"{title}_{record.path.stem}.png"))
            own = found.objects[
                np.isin(found.names, [family, *(n for n, f in FAMILIES.items() if f == family)])
            ]
            own = Objects.of(own.boxes.envelopes, 0, own.scores).moved(-shift, -shift)
            pairs[family, shift].append((own, labelled[names == family]))
    for family in sorted({family for family, _ in pairs}):
        hits, *shifted = (Hits.of(pairs[family, shift]) for shift in SHIFTS)
        counted, hit = hits.counts()
        change = max(abs(each.counts()[0] / counted - 1) for each in shifted)
        print(
            f"{title:<10}{family:<10}{hits.labels:5} labelled {counted:5} counted {hit:5} hit, "
            f"F1 {hits.f1():.2f}, {change:.1%}",
            flush=True,
        )


for title, folder in zip(("UCAS-AOD", "Airbus", "DOTA"), sys.argv[2:5], strict=True):
    count(title, read_dataset(folder), Detector(sys.argv[1]), *sys.argv[5:])
