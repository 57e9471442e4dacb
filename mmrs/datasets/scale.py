"""The scale at which a run looks at its training images. `train` and `data check` both ask here."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mmrs.datasets.anchors import input_sizes
from mmrs.datasets.records import LabelledData
from mmrs.errors import UserError
from mmrs.imagery import Imagery
from mmrs.imagery.description import SAME_SCALE, SIMILAR_SIZE, Pair, within, zoom_to

PAPER_FORMATS = ("simd", "ucas_aod", "aitod")
# The finest stride of the detectors: a smaller object covers less than one cell.
SMALLEST_SIDE = 8
# Cropping an image that is barely larger than the input would save little detail.
SLIGHT_SHRINK = 1.5
MOST_LOST = 0.2
_MOST_ENLARGED = 20
# With fewer training objects than this, a run learns all that they can teach in fewer samples.
FULL_JOB, _LEAST_SHARE = 375, 0.16
SMALL_OBJECT = 12  # input pixels that the smallest tenth of objects should still have
UNKNOWN_RESOLUTION = (
    "--gsd needs the images' own resolution, and they have no CRS: state it with --image-gsd."
)


class Budget(NamedTuple):
    """What a device can afford, for a run that has no config."""

    object_side: float  # input pixels across the typical object
    largest_input: int
    tile: int
    batch: int
    epochs: int
    samples: tuple[int, int]  # the fewest and the most in a run


CPU = Budget(32, 512, 320, 4, 30, (3_000, 12_000))
GPU = Budget(48, 1024, 640, 16, 100, (20_000, 400_000))


class Learned(NamedTuple):
    """The scale of a run's starting weights, as their card states it."""

    mode: str
    img_scale: int
    image_side: int | None
    zoom: float
    gsd: float | None


class Scale(NamedTuple):
    """`gsd`, `image_gsd` and `zoom` are those of `Imagery`."""

    mode: str
    reason: str
    gsd: float | None = None
    image_gsd: float | None = None
    zoom: float = 1.0

    def zooms(self, sizes: Sequence[Pair | None]) -> list[Pair] | None:
        """Input pixels per pixel of each image, if they are cropped."""
        imagery = Imagery(gsd=self.gsd, image_gsd=self.image_gsd, zoom=self.zoom)
        return list(map(imagery.zoom_of, sizes)) if self.mode == "crop" else None


def training_objects(data: LabelledData) -> int:
    return sum(len(record.counted) for record in data.records("train"))


def share_of_budget(data: LabelledData) -> float:
    """Return the share of a budget's samples that a dataset's training objects repay."""
    return float(np.clip(training_objects(data) / FULL_JOB, _LEAST_SHARE, 1))


def choose_mode(data: LabelledData, img_scale: int) -> tuple[str, str]:
    """'resize' or 'crop', and the reason, judged on the training images."""
    if data.format in PAPER_FORMATS:
        return "resize", f"{data.name} is always resized, as in the papers"
    names = data.roles.train or tuple(data.splits)
    records = [record for name in names for record in data.splits[name] if len(record.boxes)]
    if any(record.is_plot for record in records):
        return "crop", "plots are parts of larger scenes"
    large = [r for r in records if max(r.width, r.height) > SLIGHT_SHRINK * img_scale]
    if not large:
        return "resize", f"no labelled image is much larger than the {img_scale} px input"
    sides = np.sqrt(input_sizes(large, img_scale, "resize").prod(1))
    lost = (sides < SMALLEST_SIDE).sum() / sum(len(record.boxes) for record in records)
    effect = f"resizing to {img_scale} px shrinks {lost:.0%} of objects below {SMALLEST_SIDE} px"
    if lost > MOST_LOST:
        return "crop", effect
    if data.format == "vector":
        return "crop", "georeferenced scenes keep their ground resolution"
    return "resize", effect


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
        image_gsd = typical_gsd(known)
        ratios = np.array([zoom_to(image_gsd, size) if size else (1, 1) for size in sizes])
    areas = [r.counted.boxes.areas * each.prod() for r, each in zip(records, ratios, strict=True)]
    sides = np.sqrt(np.concatenate(areas))
    if not len(sides):
        return {}
    small, typical, large = np.percentile(sides, [10, 50, 95])
    # Enlarging adds no detail, so it serves only objects that the finest level could miss. But a
    # small job is too short to change much, and does best at the size that the starter knows.
    enlarged_to = budget.object_side if len(sides) < FULL_JOB else SMALL_OBJECT
    zoom = float(
        min(
            max(budget.object_side / typical, SMALL_OBJECT / small),
            max(1, min(2, enlarged_to / typical)),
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
    start: Learned | None,
) -> Scale:
    """Follow the settings `gsd`, `zoom` and `mode`, then the starting weights, then the images.

    `sizes` are the training images' pixels in metres, where known.
    """
    asked, gsd = settings.get("mode", "auto"), settings.get("gsd")
    sides = np.array([max(record.width, record.height) for record in data.records("train")])
    is_known = np.array([size is not None for size in sizes])
    known = np.array([size for size in sizes if size]).reshape(-1, 2)
    image_gsd = typical_gsd(known) if len(known) else None

    def cropped(zoom: float, reason: str) -> Scale:
        if image_gsd and known.max() * zoom / image_gsd > _MOST_ENLARGED:
            raise UserError(
                f"Training at {image_gsd / zoom:.3g} m a pixel would enlarge an image of "
                f"{known.max():.3g} "
                f"m over {_MOST_ENLARGED} times. Leave it out, or choose another --gsd."
            )
        return Scale("crop", reason, image_gsd and image_gsd / zoom, image_gsd, zoom)

    if gsd:
        if asked == "resize":
            raise UserError("--gsd sets the scale of crops, so it cannot go with --mode resize.")
        if not image_gsd:
            raise UserError(UNKNOWN_RESOLUTION)
        return cropped(image_gsd / gsd, "at the resolution that was set")

    if settings.get("zoom") and asked != "resize":
        return cropped(settings["zoom"], f"scaled by {settings['zoom']:.3g}, to suit the objects")

    mode, reason = choose_mode(data, img_scale) if asked == "auto" else (asked, "as set")
    fitting = img_scale / float(np.median(sides))
    # Metres an input pixel, if each image were resized whole.
    resized = known * sides[is_known, None] / img_scale
    if start and asked != "resize":
        zoom = start.zoom
        if image_gsd and start.gsd:
            zoom = image_gsd / start.gsd
        elif start.mode == "resize" and within(
            fitting * (start.image_side or start.img_scale) / img_scale, SIMILAR_SIZE
        ):
            # It would see these images whole. Photos go on that way, at whatever input size.
            zoom = (
                fitting
                if mode == "resize" and not image_gsd
                else start.img_scale / float(np.median(sides))
            )
        if asked == "crop" or start.mode == "crop" or not within(zoom / fitting, SAME_SCALE):
            return cropped(zoom, "at the scale of the starting weights")
        mode, reason = "resize", "at the scale of the starting weights"
    if mode == "crop":
        return cropped(1.0, reason)
    if not image_gsd:
        return Scale("resize", reason)
    typical = typical_gsd(resized)
    if within(resized.min() / typical, SAME_SCALE) and within(resized.max() / typical, SAME_SCALE):
        return Scale("resize", reason, typical, image_gsd)
    if asked == "resize":
        return Scale("resize", "as set, although the images then differ in ground resolution")
    return cropped(
        image_gsd / typical, "resizing would show the images at different ground resolutions"
    )


def typical_gsd(sizes: np.ndarray) -> float:
    """The median pixel's finer side, which is one that some image really has."""
    return float(np.quantile(sizes.min(1), 0.5, method="lower"))


def input_sides(data: LabelledData, img_scale: int, zooms: list[Pair] | None) -> np.ndarray:
    """The (N, 2) widths and heights of the training boxes as the network sees them."""
    records = data.records("train")
    scales: list = zooms or [img_scale / max(record.width, record.height) for record in records]
    sides = [
        record.counted.boxes.sides * scale * math.sqrt(math.prod(record.sampling.scale))
        for record, scale in zip(records, scales, strict=True)
    ]
    if not sum(map(len, sides)):
        raise UserError(f"the training images of {data.root} have no boxes")
    return np.concatenate(sides).clip(max=img_scale)
