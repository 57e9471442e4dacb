"""What trained models see in the same few test images: detections and heat maps."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from mmengine import Config

from mmrs.datasets import Record
from mmrs.errors import UserError
from mmrs.geometry import Boxes, Objects, scaling, translation
from mmrs.imagery import resize_long_side
from mmrs.inference import Detector
from mmrs.inference.backends.pytorch import TorchBackend
from mmrs.models.checkpoints import load_model
from mmrs.plots.comparison import overlay_heat
from mmrs.plots.detections import draw_boxes

SHOWN_SIDE = 672
_LARGEST_WHOLE = 2 * SHOWN_SIDE
# Unless a suite names them, images are picked by their number of objects, never by a model's
# results.
CROWDING_QUANTILES = (0.5, 0.75, 0.95)


class FigureView(NamedTuple):
    record: Record
    tile: np.ndarray  # x1, y1, x2, y2
    image: np.ndarray
    objects: Objects

    def draw(self, objects: Objects, classes: Sequence[str]) -> np.ndarray:
        shown = resize_long_side(self.image, SHOWN_SIDE)
        zoom = len(shown) / len(self.image)
        return draw_boxes(shown, objects.mapped(scaling(zoom, zoom)), classes)


def load_backend(checkpoint: Path, cfg: Config, device: str = "cpu") -> TorchBackend:
    """Built from the row's config, which may name the user's own modules."""
    return TorchBackend(*load_model(checkpoint, cfg), device)


def sample_inputs(records: Sequence[Record], backend: TorchBackend) -> list[np.ndarray]:
    """What the network is given for each image, or for its middle tile."""
    detector, inputs = Detector(backend), []
    for record in records:
        prepared = detector.prepare(record.path)
        prepared.tiles = prepared.tiles[len(prepared.tiles) // 2 :][:1]
        with prepared.scene:
            inputs += [tile.padded()[0] for tile in prepared.read() if tile.pixels is not None]
    return inputs


def named_records(records: Sequence[Record], names: Collection[str]) -> list[Record]:
    """A name is an image's path in its dataset, its file's name or its stem."""
    picks = []
    for name in names:
        matches = [r for r in records if name in (r.name, Path(r.name).name, Path(r.name).stem)]
        if len(matches) != 1:
            examples = ", ".join(record.name for record in (matches or records)[:3])
            raise UserError(
                f"the figure's {name!r} names {len(matches)} test images, and must name one. "
                f"Examples of their names: {examples}"
            )
        picks += matches
    return picks


def pick_views(
    records: Sequence[Record], detector: Detector, names: Collection[str] = ()
) -> list[FigureView]:
    """Whole images or, of a large scene, a tile around its first object."""
    ranked = sorted((r for r in records if len(r.boxes)), key=lambda r: (len(r.boxes), r.name))
    picks = named_records(records, names) or list(
        dict.fromkeys(ranked[int(q * len(ranked))] for q in CROWDING_QUANTILES if ranked)
    )
    views = []
    for record in picks:
        prepared = detector.prepare(record.path)
        tile = prepared.tiles[
            Boxes(prepared.tiles).overlap(record.counted.boxes[:1]).sum(1).argmax()
        ]
        if max(record.width, record.height) <= _LARGEST_WHOLE:
            tile = np.array([0, 0, record.width, record.height])
        x, y, right, bottom = tile.tolist()
        with prepared.scene:
            image = prepared.scene.as_picture(prepared.scene.read((x, y, right - x, bottom - y)))
        objects = record.counted.moved(-x, -y).inside(right - x, bottom - y)
        views.append(FigureView(record, tile, image, objects))
    return views


@torch.no_grad()
def look(
    backend: TorchBackend, view: FigureView, score_thr: float
) -> tuple[np.ndarray, np.ndarray | None]:
    """Pictures of the detections and of the heat map, which mmdet's heads do not give."""
    card, (height, width) = backend.card, view.image.shape[:2]
    detector = Detector(backend, score_thr=card.test_cfg["score_thr"], for_scoring=True)
    prepared = detector.prepare(view.record.path)
    prepared.tiles = prepared.tiles[Boxes(prepared.tiles).overlap(Boxes(view.tile))[:, 0] > 0]
    with prepared.scene:
        seen = [tile for tile in prepared.read() if tile.pixels is not None]
        (found,) = detector.run([prepared])
    x, y = view.tile[:2].tolist()
    shown = found.objects[found.scores >= score_thr].moved(-x, -y).inside(width, height)
    drawn = view.draw(shown, card.classes)
    if not backend.model.can_decode:
        return drawn, None
    picture = resize_long_side(view.image, SHOWN_SIDE)
    heat, zoom = np.zeros(picture.shape[:2], np.float32), len(picture) / height
    for tile in seen:
        pixels, placed = tile.padded()
        _, (scores,) = backend.network(torch.from_numpy(pixels)[None])
        own = confidence_map(scores, backend.model.bbox_head.featmap_strides, prepared.feed.shape)
        to_view = translation(*(tile.box[:2] - [x, y])) @ np.linalg.inv(placed.matrix)
        matrix = scaling(zoom, zoom) @ to_view
        centred = translation(-0.5, -0.5) @ matrix @ translation(0.5, 0.5)  # as OpenCV counts
        heat = np.maximum(heat, cv2.warpAffine(own, centred[:2], heat.shape[::-1]))
    return drawn, overlay_heat(picture, heat)


def confidence_map(scores: torch.Tensor, strides: Sequence[int], shape: tuple) -> np.ndarray:
    """Return the highest score at each input pixel, over classes, anchors and levels.

    `scores` is (N, classes), in order of level, row, column and anchor.
    """
    grids = [[-(-side // stride) for side in shape] for stride in strides]
    cells = [rows * columns for rows, columns in grids]
    levels = scores.reshape(sum(cells), -1).amax(1).split(cells)
    maps = [
        F.interpolate(level.view(1, 1, *grid), shape, mode="bilinear")[0, 0]
        for level, grid in zip(levels, grids, strict=True)
    ]
    return torch.stack(maps).amax(0).numpy()
