"""Deciding how a model looks at an image: whole, or through tiles at some scale."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from mmrs.errors import UserError
from mmrs.imagery import Scene
from mmrs.imagery.description import SAME_SCALE, SIMILAR_SIZE, Pair, pixel_size, within, zoom_to
from mmrs.models.card import ModelCard

_LARGEST_PHOTO = 12_000  # px; the frame of a 100-megapixel camera is 11,664 wide
_ZOOM_RANGE = (1 / 200, 20)
# A scene is refused if it must be enlarged this much, and the model's objects are this small in it.
_GREAT_ZOOM, _FEWEST_PIXELS = 3.5, 8
# For a model that learned coarse imagery too. More would only blur it, at the square of the cost.
_MOST_ENLARGED = 2


@dataclass(frozen=True)
class Framing:
    zoom: Pair | None  # input pixels per image pixel; None resizes the image whole
    note: str = ""


def choose_framing(
    scene: Scene,
    card: ModelCard,
    mode: str | None,
    gsd: float | None,
    image_gsd: float | None = None,
    find_zoom: Callable[[], float] | None = None,
) -> Framing:
    """Follow `gsd`, then `mode`, then the model's resolution, then its training images' size.

    `image_gsd` is the resolution of an image that has none of its own. Without that or `mode`,
    `find_zoom` may tell by the image's content.
    """
    if mode == "resize":
        return Framing(None)
    if gsd or card.imagery.gsd:
        if own := pixel_size(scene.georeference, image_gsd):
            return _as_asked(scene, card, own, gsd) if gsd else _as_learned(scene, card, own, mode)
        if gsd:
            raise UserError(
                f"{scene.name} has no CRS, so its resolution is unknown: state it with "
                "--image-gsd, or drop --gsd."
            )
    if card.exported_by and not mode:
        return _as_its_maker_does(scene, card)
    if find_zoom and not mode and (zoom := find_zoom()) != 1:
        how = f"enlarged {zoom:g} times" if zoom > 1 else f"shrunk to 1/{1 / zoom:g}"
        return Framing(
            (zoom, zoom),
            f"its resolution is unknown, so by the objects in a few tiles it is {how}, a zoom of "
            f"{zoom:g}; if you know it, give --image-gsd",
        )
    framing = _by_size(scene, card, mode)
    if framing.zoom and card.imagery.gsd:
        ends = card.imagery.gsd, card.imagery.coarsest_gsd
        like = " to ".join(f"{end * card.zoom:.3g}" for end in ends if end)
        return Framing(
            framing.zoom,
            f"its resolution is unknown, and is taken to be {like} m a pixel, a zoom of "
            f"{card.zoom:.3g}; if it is not, give --image-gsd",
        )
    return framing


def too_coarse(card: ModelCard, classes: Iterable[str], own: Pair | None) -> list[str]:
    """Notes on those of a model's classes that it does not find at this resolution."""
    return [
        f"too coarse for {name}, which the model finds to {limit:g} m a pixel: expect a miscount"
        for name in classes
        if own and min(own) > SAME_SCALE * (limit := card.coarsest.get(name, math.inf))
    ]


def _by_size(scene: Scene, card: ModelCard, mode: str | None) -> Framing:
    """A model trained on resized images still tiles a map of another size than those images.

    A map's extent is arbitrary, so fitting it to the input would show objects at an arbitrary
    scale.
    """
    zoom = (card.zoom, card.zoom)
    if "crop" in (card.mode, mode):
        return Framing(zoom)
    trained_side, long_side = card.image_side or card.img_scale, max(scene.width, scene.height)
    if within(long_side / trained_side, SIMILAR_SIZE):
        return Framing(None)
    trained = f"the model was trained on {trained_side} px images"
    if scene.georeference.transform is not None or long_side > _LARGEST_PHOTO:
        advice = "if its resolution differs from theirs, give --gsd"
        return Framing(zoom, f"{trained}, so the scene is read in tiles of that size; {advice}")
    if long_side > trained_side:
        advice = "--mode crop reads it in tiles of that size"
        return Framing(None, f"shrunk whole, although {trained}; {advice}")
    return Framing(None)


def _as_its_maker_does(scene: Scene, card: ModelCard) -> Framing:
    """Ultralytics fits every image to the input. That suits neither a large one nor a map."""
    fitting = card.zoom_to_fit(scene.width, scene.height)
    if fitting == 1 or (fitting > 1 and scene.georeference.transform is None):
        return Framing(None)
    advice = (
        "--gsd sets another" if scene.georeference.is_on_earth else "--mode resize fits it whole"
    )
    return Framing((1.0, 1.0), f"read at its own scale, since the model states none; {advice}")


def _as_learned(scene: Scene, card: ModelCard, own: Pair, mode: str | None) -> Framing:
    gsd = card.imagery.gsd_for(own) or 1.0
    if min(own) <= _MOST_ENLARGED * max(card.coarsest.values(), default=0):
        gsd = max(gsd, min(own) / _MOST_ENLARGED)
    zoom = zoom_to(gsd, own)
    side = (card.object_side or 0) * (card.imagery.gsd or 1.0) / gsd / max(zoom)
    if max(zoom) > _ZOOM_RANGE[1] or (max(zoom) > _GREAT_ZOOM and side < _FEWEST_PIXELS):
        raise UserError(
            f"{scene.name} is too coarse for this model: at {_metres(own)}, the objects that it "
            f"learned at {gsd:.3g} m would be about {side:.1f} px across. Use finer imagery, or "
            "--gsd if yours are larger objects."
        )
    if zoom == (1, 1):
        note = f"read at its own {_metres(own)}, as the model learned"
    else:
        note = f"resampled from {_metres(own)} to the model's {gsd:.3g} m"
    fitting = card.img_scale / max(scene.width, scene.height)
    is_whole = (
        card.mode == "resize" and not mode and all(within(z / fitting, SAME_SCALE) for z in zoom)
    )
    return Framing(None if is_whole else zoom, note)


def _as_asked(scene: Scene, card: ModelCard, own: Pair, gsd: float) -> Framing:
    learned = card.imagery.gsd_for((gsd, gsd))
    is_far = learned is not None and not within(gsd / learned, SIMILAR_SIZE)
    zoom = zoom_to(gsd, own)
    if not all(_ZOOM_RANGE[0] <= each <= _ZOOM_RANGE[1] for each in zoom):
        raise UserError(
            f"{scene.name} has {_metres(own)}, too far from --gsd {gsd:g}, which is in metres."
        )
    caution = f", although the model learned at {learned:.3g} m" if is_far else ""
    return Framing(zoom, f"resampled from {_metres(own)} to {gsd:g} m{caution}")


def _metres(size: Pair) -> str:
    return " x ".join(dict.fromkeys(f"{side:.3g}" for side in size)) + " m a pixel"
