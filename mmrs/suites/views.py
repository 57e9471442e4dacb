"""What trained models see in the same few test images: detections and heat maps."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from mmengine import Config

from mmrs.datasets import Record
from mmrs.errors import UserError
from mmrs.geometry import Boxes, Objects, scaling, translation
from mmrs.imagery import on_square, resize_long_side
from mmrs.inference import Detector
from mmrs.inference.backends.pytorch import TorchBackend
from mmrs.inference.detector import PreparedImage
from mmrs.inference.prediction import Prediction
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
        job = detector.prepare(record.path)
        job.tiles = job.tiles[len(job.tiles) // 2 :][:1]
        inputs += [_on_input(*tile, backend, job)[0] for tile in _run(detector, job)[1]]
    return inputs


def _run(
    detector: Detector, job: PreparedImage
) -> tuple[Prediction, list[tuple[np.ndarray, np.ndarray]]]:
    """The result, and each tile that was looked at, with its pixels."""
    with job.scene:
        seen = [(tile.box, tile.pixels) for tile in job.read() if tile.pixels is not None]
        return detector.run([job])[0], seen


def _on_input(
    tile: np.ndarray, pixels: np.ndarray, backend: TorchBackend, job: PreparedImage
) -> Any:
    across, down = tile[2:] - tile[:2]
    return on_square(pixels, backend.card.img_scale, across, down, centred=not job.zoom)


def named_records(records: Sequence[Record], names: Collection[str]) -> list[Record]:
    """A name is an image's path in its dataset, its file's name or its stem."""
    picks = []
    for name in names:
        matches = [r for r in records if name in (r.name, Path(r.name).name, Path(r.name).stem)]
        if len(matches) != 1:
            examples = ", ".join(record.name for record in (matches or records)[:3])
            raise UserError(
                f"the figure's {name!r} names {len(matches)} test images, which are such as "
                f"{examples}"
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
        job = detector.prepare(record.path)
        tile = job.tiles[Boxes(job.tiles).overlap(record.counted.boxes[:1]).sum(1).argmax()]
        if max(record.width, record.height) <= _LARGEST_WHOLE:
            tile = np.array([0, 0, record.width, record.height])
        x, y, right, bottom = tile.tolist()
        with job.scene:
            image = job.scene.as_picture(job.scene.read((x, y, right - x, bottom - y)))
        views.append(
            FigureView(
                record, tile, image, record.counted.moved(-x, -y).inside(right - x, bottom - y)
            )
        )
    return views


@torch.no_grad()
def look(
    backend: TorchBackend, view: FigureView, score_thr: float
) -> tuple[np.ndarray, np.ndarray | None]:
    """Pictures of the detections and of the heat map, which mmdet's heads do not give."""
    card, (height, width) = backend.card, view.image.shape[:2]
    detector = Detector(backend, score_thr=card.test_cfg["score_thr"], for_scoring=True)
    job = detector.prepare(view.record.path)
    job.tiles = job.tiles[Boxes(job.tiles).overlap(Boxes(view.tile))[:, 0] > 0]
    found, seen = _run(detector, job)
    x, y = view.tile[:2].tolist()
    shown = found.objects[found.scores >= score_thr].moved(-x, -y).inside(width, height)
    drawn = view.draw(shown, card.classes)
    if not backend.model.can_decode:
        return drawn, None
    picture = resize_long_side(view.image, SHOWN_SIDE)
    heat, zoom = np.zeros(picture.shape[:2], np.float32), len(picture) / height
    for tile, pixels in seen:
        square, placed = _on_input(tile, pixels, backend, job)
        _, (scores,) = backend.network(torch.from_numpy(square)[None])
        own = confidence_map(scores, backend.model.bbox_head.featmap_strides, len(square))
        matrix = (
            scaling(zoom, zoom) @ translation(*(tile[:2] - [x, y])) @ np.linalg.inv(placed.matrix)
        )
        centred = translation(-0.5, -0.5) @ matrix @ translation(0.5, 0.5)  # as OpenCV counts
        heat = np.maximum(heat, cv2.warpAffine(own, centred[:2], heat.shape[::-1]))
    return drawn, overlay_heat(picture, heat)


def confidence_map(scores: torch.Tensor, strides: Sequence[int], size: int) -> np.ndarray:
    """The highest score at each input pixel, over classes, anchors and levels.

    `scores` is (N, classes), in order of level, row, column and anchor.
    """
    sides = [-(-size // stride) for stride in strides]
    cells = [side**2 for side in sides]
    levels = scores.reshape(sum(cells), -1).amax(1).split(cells)
    maps = [
        F.interpolate(level.view(1, 1, side, side), (size, size), mode="bilinear")[0, 0]
        for level, side in zip(levels, sides, strict=True)
    ]
    return torch.stack(maps).amax(0).numpy()
