"""Which form of an acquisition suits a model, such as the panchromatic or the multispectral one."""

import math
from collections.abc import Sequence
from pathlib import Path

from mmrs.errors import UserError
from mmrs.imagery import open_scene
from mmrs.imagery.description import SAME_SCALE, pixel_size
from mmrs.inference.detector import Detector
from mmrs.inference.job.searching import IMAGE_ERRORS


def suited_form(detector: Detector, forms: Sequence[Path]) -> Path:
    """Of those with the model's bands: one in colour if it is fine enough, and else the finest."""
    learned = detector.card.imagery
    needed = SAME_SCALE * (detector.gsd or learned.coarsest_gsd or learned.gsd or 0)
    merits = {}
    for form in forms:
        try:
            with open_scene(form) as scene:
                scene.wanted = detector.bands
                try:
                    scene.check_readable()
                except UserError:
                    continue
                metres = round(min(pixel_size(scene.georeference) or [math.inf]), 2)
                has_its_depth = not (detector.stretch and scene.is_8_bit)
                is_enough, is_colour = metres <= needed, len(scene.bands) > 1
        except IMAGE_ERRORS:
            return forms[0]  # a worse form must not stand in for a damaged one unnoticed
        merits[form] = (1, has_its_depth, is_colour) if is_enough else (0, -metres, has_its_depth)
    return max(merits, key=merits.__getitem__, default=forms[0])
