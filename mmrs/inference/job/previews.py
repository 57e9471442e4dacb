"""The pictures of a job's first images, with their detections."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import numpy as np

from mmrs.errors import UserError
from mmrs.geometry import Objects
from mmrs.imagery import open_scene
from mmrs.inference.detector import Detector
from mmrs.inference.job.journal import SearchedTile, TilePlan
from mmrs.inference.job.searching import Input
from mmrs.inference.outputs.preview import Overview, draw_close_ups, read_overview, with_legend


def draw_previews(
    detector: Detector,
    image: Input,
    plan: TilePlan,
    tiles: Iterable[SearchedTile],
    found: Objects,
    counts: np.ndarray,
    with_close_ups: bool,
) -> list[np.ndarray]:
    """An overview, pieced together from what the search kept of each tile, and any close-ups."""
    place = image.footprint.place
    reopen = partial(open_scene, image.footprint.source, detector.bands, detector.stretch, {})
    overview = Overview(place.width, place.height)
    for tile in tiles:
        if tile.patch:
            part = overview.part(plan.tiles[tile.number])
            part[:] = np.frombuffer(tile.patch, np.uint8).reshape(part.shape)
    # Those pieces are as coarse as the model saw them, so a small scene is read again.
    if min(detector.zoom_on(place, plan.zoom)) < min(1, overview.scale):
        with suppress(UserError), reopen() as scene:
            overview = read_overview(scene)
    pictures = [with_legend(overview.draw(found, detector.classes), detector.classes, counts)]
    if plan.zoom and with_close_ups:
        size = place.width, place.height
        pictures += draw_close_ups(reopen, size, found, detector.classes, plan.zoom)
    return pictures
