#!/usr/bin/env python3
"""Turn a finished run into a starter that mmrs ships, and measure it on the held-out sites.

Usage: pack.py overhead|overhead-open RUN/last.pth PREPARED
"""

import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from reporting import HELD_OUT, Hits, labelled, quick_backend, reduced
from sheets import Sample
from starter_training import FAMILIES

from mmrs import Detector
from mmrs.engine.loops.calibration import tta_factor_of
from mmrs.imagery import Imagery, read_image
from mmrs.models.checkpoints import Checkpoint, read_checkpoint
from mmrs.models.zoo import SHIPPED

NAME, PREPARED = sys.argv[1], Path(sys.argv[3])
THRESHOLDS = (0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6)
# A crown has no sharp box, so its score is low. The held-out sites have too little empty ground to
# show that such thresholds are safe for the classes that every user gets.
LOWER_IF_OPTIONAL = (0.1, 0.15)
LEAST_F1_TO_REPORT = 0.7  # of a class other than the families
# Datasets of known resolution, which are coarsened until a class's F1 is under LEAST_F1.
RESOLUTIONS = {
    "vehicle": {"estonia": 0.2},
    "aircraft": {"hrplanes": 1},
    "boat": {"ge_ships": 0.4, "planet_ships": 3},
}
STEPS, LEAST_F1 = (3, 2, 1.5, 1, 0.7, 0.5), 0.6
CAR, AIRLINER = 3.2, 45  # metres: the root of a box's area, and a length
OPEN = (
    "Estonian orthophotos, UC Merced's aircraft, marinas and streets (model-labelled), NAIP trees "
    "and turbines, NEON crowns, Sentinel-2 ships, Aerial Maritime, generated scenes of their cars, "
    "buses, boats and roofs, and generated lettering and roof fittings"
)
SOURCES = {
    "overhead": f"{OPEN}; a sample of SIMD, HRPlanes, and other sets of aircraft, ships, cars, "
    "tanks, pools, palms and buildings from drones and satellites. docs/starter.md and "
    "tools/starter/README.md credit each.",
    "overhead-open": f"{OPEN}.",
}
LIMITS = (
    "It finds objects of about 8 to 2,000 px, seen from above. Packed cars may be taken for "
    "boats. The resolutions are for cars, airliners and "
)
BOATS = {"overhead": "large boats.", "overhead-open": "motor boats."}

trained = read_checkpoint(sys.argv[2])
IMAGERY = Imagery(gsd=0.2, coarsest_gsd=0.5)
model, card = reduced(trained, list(HELD_OUT[NAME]))
backend = quick_backend(model, replace(card, imagery=IMAGERY))


@cache
def held_out(name: str, family: str) -> list[Sample]:
    records = labelled(PREPARED / name, "val", [family])
    return [Sample(name, read_image(record.path), record.counted) for record in records]


def hits(family: str, samples: list[Sample], **reading: float) -> Hits:
    # At the images' own scale, or a class's score would depend on the search for a zoom too.
    detector = Detector(backend, classes=[family], **{"image_gsd": IMAGERY.gsd, **reading})
    return Hits.of((detector(each.pixels).objects, each.objects) for each in samples)


def is_found(family: str, gsd: float) -> bool:
    return any(
        hits(family, [s.scaled(own / gsd) for s in held_out(name, family)], image_gsd=gsd).f1()
        >= LEAST_F1
        for name, own in RESOLUTIONS[family].items()
        if own <= gsd
    )


thresholds, figures = {}, []
for family, names in HELD_OUT[NAME].items():
    tried = THRESHOLDS if family in FAMILIES else LOWER_IF_OPTIONAL + THRESHOLDS
    each = [hits(family, held_out(name, family), score_thr=min(tried)) for name in names]
    means = np.array([np.mean([own.f1(threshold) for own in each]) for threshold in tried])
    threshold = tried[means.argmax()]
    scores = ", ".join(f"{own.f1(threshold):.2f} on {own.labels:,}" for own in each)
    print(family, names, scores, flush=True)
    if family in FAMILIES or means.max() >= LEAST_F1_TO_REPORT:
        thresholds[family] = threshold
        figures.append(f"{family} {scores}")

model, card = reduced(trained, list(thresholds))
# With no limits on it, the card would refuse the coarser steps.
card = replace(
    card,
    imagery=IMAGERY,
    thresholds=list(thresholds.values()),
    coarsest=dict.fromkeys(FAMILIES, STEPS[0]),
    object_side=CAR / IMAGERY.gsd,
    large_side=AIRLINER / IMAGERY.gsd,
)
backend = quick_backend(model, card)
card = replace(
    card,
    coarsest={name: next(gsd for gsd in STEPS if is_found(name, gsd)) for name in FAMILIES},
    tta_factor=tta_factor_of(backend, labelled(PREPARED / "estonia", "val"), None, 8),
    started_from=NAME,
    terms=SHIPPED[NAME].terms,
    about={
        "Sources": SOURCES[NAME],
        "Scores": "F1 at IoU 0.3, by dataset, on the held-out sites that chose the thresholds: "
        f"{'; '.join(figures)} objects.",
        "Limits": LIMITS + BOATS[NAME],
    },
)
# Without the paths of the machine that trained it.
run = {**trained.run, "started_from": NAME, "options": {}, "config": SHIPPED[NAME].configs[-1]}
run["settings"] = {key: value for key, value in run["settings"].items() if key != "weights"}
weights = {name: t.half() if t.ndim == 4 else t for name, t in model.state_dict().items()}
Checkpoint(card, weights, run, trained_on=trained.trained_on).save(SHIPPED[NAME].file)
print(card.thresholds, card.coarsest, f"{SHIPPED[NAME].file.stat().st_size / 1e6:.1f} MB")
