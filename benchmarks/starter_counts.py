"""The starter's counts, as it ships, on images that it has never seen.

Usage: starter_counts.py SIMD_SAMPLE UCAS_AOD AIRBUS

A family's classes are pooled, since UCAS-AOD and Airbus do not tell them apart. Those two label one
family an image, and only that family is counted. A hit overlaps a label by 0.3.
"""

import sys
from collections import defaultdict

import numpy as np

from mmrs import Detector
from mmrs.datasets import read_dataset

AIRCRAFT = ("airliner", "propeller", "trainer", "chartered", "fighter", "other", "helicopter")
FAMILIES = dict.fromkeys((*AIRCRAFT, "plane", "aircraft"), "aircraft") | {"boat": "boats"}


def families_of(classes, labels):
    return np.array([FAMILIES.get(name, "vehicles") for name in classes])[labels]


def count(title, data, records, detector, labels_all=False):
    totals = defaultdict(lambda: np.zeros(3, int))
    for record in records:
        labelled, found = record.counted, detector(record.path).objects
        labelled = labelled[labelled.boxes.suppress(0.8)]  # one Airbus scene is labelled twice
        for family in ("aircraft", "vehicles", "boats"):
            truth = labelled.boxes[families_of(data.classes, labelled.labels) == family]
            own = found.boxes[families_of(detector.classes, found.labels) == family]
            if labels_all or len(truth):
                totals[family] += len(truth), len(own), (truth.overlap(own) > 0.3).any(1).sum()
    for family, (labels, counted, hits) in totals.items():
        print(
            f"{title:<10}{family:<10}{labels:5} labelled {counted:5} counted {hits:5} hit",
            flush=True,
        )


simd, ucas, airbus = map(read_dataset, sys.argv[1:])
count("SIMD-552", simd, simd.records("test"), Detector("overhead", image_gsd=0.1), labels_all=True)
for title, data, gsd in (("UCAS-AOD", ucas, None), ("Airbus", airbus, 0.5)):
    everything = [record for split in data.splits.values() for record in split]
    count(title, data, everything, Detector("overhead", image_gsd=gsd))
