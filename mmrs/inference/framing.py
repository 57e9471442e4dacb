"""Deciding how a model looks at an image: whole, or through tiles at some scale."""

from dataclasses import dataclass

from mmrs.errors import UserError
from mmrs.geometry import Boxes
from mmrs.imagery import Scene
from mmrs.models.card import ModelCard

_SIMILAR_SIZE = 1.5  # ratio of long sides within which an image is like the training images
_LARGEST_PHOTO = 12_000  # px; the frame of a 100-megapixel camera is 11,664 wide
_ZOOM_RANGE = (1 / 200, 20)


@dataclass(frozen=True)
class Framing:
    zoom: tuple[float, float] | None  # input pixels per image pixel; None resizes the image whole
    note: str = ""


def choose_framing(scene: Scene, card: ModelCard, mode: str | None, gsd: float | None) -> Framing:
    """Follow `gsd`, then `mode`, then the way the model was trained.

    A model trained on resized images still tiles a map of another size than those images. A map's
    extent is arbitrary, so fitting it to the input would show objects at an arbitrary scale.
    """
    if gsd is not None:
        return _resampled(scene, gsd)
    if mode == "resize":
        return Framing(None)
    if card.mode == "crop":
        return Framing((1.0, 1.0))
    trained_side = card.image_side or card.img_scale
    zoom = card.img_scale / trained_side
    if mode == "crop":
        return Framing((zoom, zoom))
    long_side = max(scene.width, scene.height)
    ratio = long_side / trained_side
    if 1 / _SIMILAR_SIZE <= ratio <= _SIMILAR_SIZE:
        return Framing(None)
    trained = f"the model was trained on {trained_side} px images"
    if scene.georeference.transform is not None or long_side > _LARGEST_PHOTO:
        return Framing(
            (zoom, zoom),
            f"{trained}, so the scene is read in tiles of that size; if its resolution differs "
            "from theirs, give --gsd",
        )
    if ratio > 1:
        return Framing(
            None, f"shrunk whole, although {trained}; --mode crop reads it in tiles of that size"
        )
    return Framing(None)


def _resampled(scene: Scene, gsd: float) -> Framing:
    georeference = scene.georeference
    if not georeference.is_on_earth:
        raise UserError(f"{scene.name} has no CRS, so its resolution is unknown: drop --gsd.")
    x, y = scene.width / 2, scene.height / 2
    across, down = georeference.sides_in_metres(Boxes([x, y, x + 1, y + 1]))[0].tolist()
    own = f"{across:.3g} x {down:.3g} m a pixel"
    # Resampling by under 1% would only blur.
    zoom_x, zoom_y = (1.0 if abs(side / gsd - 1) < 0.01 else side / gsd for side in (across, down))
    if not all(_ZOOM_RANGE[0] <= zoom <= _ZOOM_RANGE[1] for zoom in (zoom_x, zoom_y)):
        raise UserError(f"{scene.name} has {own}, too far from --gsd {gsd:g}, which is in metres.")
    return Framing((zoom_x, zoom_y), f"resampled from {own} to {gsd:g} m")
