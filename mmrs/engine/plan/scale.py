"""The scale at which a run looks at its training images."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mmrs.datasets import LabelledData, choose_mode
from mmrs.engine.plan.budget import Budget
from mmrs.errors import UserError
from mmrs.imagery.description import Pair, zoom_to
from mmrs.inference.framing import SAME_SCALE, SIMILAR_SIZE, within
from mmrs.models.card import ModelCard

_MOST_ENLARGED = 20
SMALL_OBJECT = 12  # input pixels that the smallest tenth of objects should still have


class Scale(NamedTuple):
    """`gsd`, `image_gsd` and `zoom` are those of `Imagery`."""

    mode: str
    reason: str
    gsd: float | None = None
    image_gsd: float | None = None
    zoom: float = 1.0


def plan_scale(
    data: LabelledData, budget: Budget, given: Mapping[str, Any], sizes: Sequence[Pair | None] = ()
) -> dict[str, Any]:
    """Return the input size and zoom of a run with no config, as settings for `fit_scale`.

    Images are shrunk as far as their objects allow, and tiled if they are still large. `sizes`
    are as for `fit_scale`: every image is measured in pixels of the typical one's resolution.
    """
    records = data.records("train")
    known = np.array([size for size in sizes if size]).reshape(-1, 2)
    ratios = np.ones((len(records), 2))
    if len(known):
        own = _typical(known)
        ratios = np.array([zoom_to(own, size) if size else (1, 1) for size in sizes])
    areas = [r.counted.boxes.areas * each.prod() for r, each in zip(records, ratios, strict=True)]
    sides = np.sqrt(np.concatenate(areas))
    if not len(sides):
        return {}
    small, typical, large = np.percentile(sides, [10, 50, 95])
    # Enlarging adds no detail, so it serves only objects that the finest level could miss.
    zoom = float(
        min(
            max(budget.object_side / typical, SMALL_OBJECT / small),
            max(1, min(2, SMALL_OBJECT / typical)),
        )
    )
    extents = (ratios * [(record.width, record.height) for record in records]).max(1)
    image = zoom * float(np.median(extents))
    mode = given.get("data.mode")
    if given.get("data.gsd"):
        return {"img_scale": budget.tile}
    if size := given.get("img_scale"):
        keeps_objects = typical * zoom * size / image >= SMALL_OBJECT
        may_shrink = keeps_objects and not mode and choose_mode(data, size)[0] == "resize"
        is_whole = image <= size or may_shrink
    else:
        is_whole = image <= budget.largest_input and mode != "crop"
    if mode == "resize" or (is_whole and mode != "crop"):
        # If these images are then cropped after all, as maps are, it is at the same scale.
        size = size or _input_size(image, 256, budget.largest_input)
        is_alike = not len(known) or extents.max() <= SAME_SCALE * extents.min()
        stays_whole = mode == "resize" or (is_alike and choose_mode(data, size)[0] == "resize")
        are_plots = any(record.is_plot for record in records)  # whose size is arbitrary
        zoom *= size / image if is_alike and not are_plots else 1
        return {"img_scale": size} | ({} if stays_whole else {"crop_zoom": round(zoom, 3)})
    return {
        "img_scale": _input_size(3 * zoom * large, budget.tile, budget.largest_input),
        "crop_zoom": round(zoom, 3),
    }


def _input_size(pixels: float, least: int, most: int) -> int:
    return int(np.clip(32 * round(pixels / 32), least, most))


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
