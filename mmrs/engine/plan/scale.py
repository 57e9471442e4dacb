"""The scale at which a run looks at its training images."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mmrs.datasets import LabelledData, choose_mode
from mmrs.errors import UserError
from mmrs.imagery.description import Pair
from mmrs.inference.framing import SAME_SCALE, SIMILAR_SIZE, within
from mmrs.models.card import MODES, ModelCard

_MOST_ENLARGED = 20


class Scale(NamedTuple):
    """`gsd`, `image_gsd` and `zoom` are those of `Imagery`."""

    mode: str
    reason: str
    gsd: float | None = None
    image_gsd: float | None = None
    zoom: float = 1.0


def fit_scale(
    data: LabelledData,
    sizes: Sequence[Pair | None],
    img_scale: int,
    settings: Any,
    start: ModelCard | None,
) -> Scale:
    """Follow the settings `gsd`, `zoom` and `mode`, then the starting weights, then the images.

    `sizes` are the training images' pixels in metres, where known.
    """
    asked, gsd = settings.get("mode", "auto"), settings.get("gsd")
    if asked not in ("auto", *MODES):
        raise UserError(f"data.mode is auto, resize or crop, not {asked!r}")
    sides = np.array([max(record.width, record.height) for record in data.records("train")])
    is_known = np.array([size is not None for size in sizes])
    known = np.array([size for size in sizes if size]).reshape(-1, 2)
    own = _typical(known) if len(known) else None

    def cropped(zoom: float, reason: str) -> Scale:
        if own and known.max() * zoom / own > _MOST_ENLARGED:
            raise UserError(
                f"Training at {own / zoom:.3g} m a pixel would enlarge an image of "
                f"{known.max():.3g} "
                f"m over {_MOST_ENLARGED} times. Leave it out, or choose another --gsd."
            )
        return Scale("crop", reason, own and own / zoom, own, zoom)

    if gsd:
        if asked == "resize":
            raise UserError("--gsd sets the scale of crops, so it cannot go with --mode resize.")
        if not own:
            raise UserError(
                "--gsd needs the images' own resolution, and they have no CRS: state it with "
                "--image-gsd."
            )
        return cropped(own / gsd, "at the resolution that was set")

    if settings.get("zoom") and asked != "resize":
        return cropped(settings["zoom"], f"scaled by {settings['zoom']:.3g}, to suit the objects")

    mode, reason = choose_mode(data, img_scale) if asked == "auto" else (asked, "as set")
    fitting = img_scale / float(np.median(sides))
    # Metres an input pixel, if each image were resized whole.
    resized = known * sides[is_known, None] / img_scale
    if start and asked != "resize":
        zoom = start.zoom
        if own and start.imagery.gsd:
            zoom = own / start.imagery.gsd
        elif start.mode == "resize" and within(
            fitting * (start.image_side or start.img_scale) / img_scale, SIMILAR_SIZE
        ):
            # It would see these images whole. Photos go on that way, at whatever input size.
            zoom = (
                fitting
                if mode == "resize" and not own
                else start.img_scale / float(np.median(sides))
            )
        if asked == "crop" or start.mode == "crop" or not within(zoom / fitting, SAME_SCALE):
            return cropped(zoom, "at the scale of the starting weights")
        mode, reason = "resize", "at the scale of the starting weights"
    if mode == "crop":
        return cropped(1.0, reason)
    if not own:
        return Scale("resize", reason)
    typical = _typical(resized)
    if within(resized.min() / typical, SAME_SCALE) and within(resized.max() / typical, SAME_SCALE):
        return Scale("resize", reason, typical, own)
    if asked == "resize":
        return Scale("resize", "as set, although the images then differ in ground resolution")
    return cropped(own / typical, "resizing would show the images at different ground resolutions")


def _typical(sizes: np.ndarray) -> float:
    """The median pixel's finer side, which is one that some image really has."""
    return float(np.quantile(sizes.min(1), 0.5, method="lower"))
