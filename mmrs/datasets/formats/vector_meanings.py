"""What vector layers leave unsaid: whether they are labels, of which class, and of which date."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import shapely

from mmrs.datasets.discovery.folder import Folder, split_in
from mmrs.datasets.formats.vector_layers import VectorLayer
from mmrs.datasets.formats.vector_placing import Placed, named_images
from mmrs.datasets.parsing.raw_labels import (
    CLASS_FIELDS,
    CLASS_ID_FIELDS,
    IGNORING_KEYS,
    LABEL,
    NO_FIELD,
    PLACE,
    UNNAMED_CLASS,
    ClassIndex,
)
from mmrs.datasets.parsing.text import field_key, to_name
from mmrs.datasets.problems import Report, quoted
from mmrs.errors import UserError
from mmrs.geometry import CoordinateError, Georeference, reproject
from mmrs.geometry.ground import Footprints, repaired
from mmrs.imagery import open_scene
from mmrs.imagery.visits import Footprint, are_two_acquisitions

Found = Mapping[Path, list[Placed]]

NEARLY_ALL = 0.9
# Of a raster's area. An outline of work is larger than this, and an object seldom is.
SMALLEST_AREA = 0.1
# An outline among the labels is larger than so many typical objects, and holds at least so many.
OUTLINE_IN_OBJECTS, FEWEST_OUTLINED = 20, 3
# Chips are commonly cut to overlap by up to a half.
SAME_PLACE = 0.6
SAME_PIXELS = 0.02  # of the values' range
PAIRS_COMPARED = 20
UNDATED = (
    "A feature lies on two different images of one place, and nothing says which it is for. Give "
    "it a field 'image' with the raster's name, name the layer's file after the raster, or pass "
    "--all-dates if it holds for both"
)


def without_searched_areas(
    layers: Sequence[VectorLayer], searched: Sequence[set[str]], report: Report
) -> list[VectorLayer]:
    """Leave out the `--aoi` file of a prediction, which is known by the names of its areas."""
    kept = []
    for layer in layers:
        columns = () if layer.field_like(*CLASS_FIELDS) else layer.fields.values()
        texts = [set(map(str, column)) for column in columns]
        if any(names and names <= held for names in searched for held in texts):
            report.remarks.append(f"The layer {quoted(layer.name)} holds areas, and not labels.")
        else:
            kept.append(layer)
    return kept


def without_areas(
    layers: list[VectorLayer],
    grids: Mapping[Path, Georeference],
    class_field: str | None,
    report: Report,
) -> list[VectorLayer]:
    """Leave out layers with no class field whose large polygons hold the other layers' features."""
    class_fields = (*CLASS_FIELDS, *CLASS_ID_FIELDS, field_key(class_field or NO_FIELD))
    sizes: dict[str, float] = {}
    areas = []
    for layer in layers:
        if len(layers) == 1 or layer.field_like(*class_fields) or not len(layer.shapes):
            continue
        if (key := str(layer.crs)) not in sizes:
            outlines = Footprints(list(grids.values()), layer.crs).outlines
            plain = [grid.width * grid.height for grid in grids.values()]
            known = shapely.area(outlines[~shapely.is_missing(outlines)])
            sizes[key] = min(known if len(known) else plain, default=np.inf)
        if np.median(np.nan_to_num(shapely.area(layer.shapes))) >= SMALLEST_AREA * sizes[key]:
            with suppress(CoordinateError):  # Reported when the layer is placed.
                if _holds_the_others(layer, layers):
                    areas.append(layer)
    for layer in areas:
        report.remarks.append(
            f"The layer {quoted(layer.name)} outlines the other layers' ground, so it was read as "
            "reviewed ground, and not as labels. Choose the layers with --layer."
        )
    return [layer for layer in layers if layer not in areas]


def _holds_the_others(area: VectorLayer, layers: list[VectorLayer]) -> bool:
    """Whether nearly all the much smaller features of other layers lie in it."""
    size = np.nanmedian(shapely.area(area.shapes))
    tree = shapely.STRtree(repaired(area.shapes))
    inside = total = 0
    for layer in (layer for layer in layers if layer is not area):
        shapes = shapely.transform(
            layer.shapes, lambda xy, crs=layer.crs: reproject(xy, crs, area.crs)
        )
        centres = shapely.centroid(shapes[shapely.area(shapes) < size / 2])
        inside += len(np.unique(tree.query(centres, predicate="intersects")[0]))
        total += len(centres)
    return bool(total and inside >= NEARLY_ALL * total)


def outlines_among(layer: VectorLayer) -> np.ndarray:
    """The rows that surround several far smaller features, in a layer that is all of one class."""
    areas = np.nan_to_num(shapely.area(layer.shapes))
    large = np.flatnonzero(areas > OUTLINE_IN_OBJECTS * np.median(areas))
    if not len(large) or not np.median(areas) or layer.field_like(*map(field_key, IGNORING_KEYS)):
        return large[:0]
    centres = shapely.STRtree(shapely.centroid(layer.shapes[areas <= 2 * np.median(areas)]))
    holders = centres.query(repaired(layer.shapes[large]), predicate="contains")[0]
    return large[np.bincount(holders, minlength=len(large)) >= FEWEST_OUTLINED]


def class_of_layer(layer: VectorLayer, layers: list[VectorLayer], folder: Folder) -> str:
    """The layer's name, unless that is its raster's or its split's."""
    is_whole_file = sum(other.file == layer.file for other in layers) == 1
    is_split = split_in(layer.name) is not None
    return (
        UNNAMED_CLASS if is_whole_file and (is_split or named_images(layer, folder)) else layer.name
    )


def name_layer_classes(
    classless: Mapping[VectorLayer, str], found: Found, met: ClassIndex, report: Report
) -> ClassIndex:
    """Layers whose names differ only in a number, and that never share a raster, are one class.

    The placed tables are renumbered to index the result.
    """
    stems = {to_name(name): re.sub(r"\d+", "", name) for name in classless.values() if name.strip()}
    is_series = len(set(stems.values())) == 1
    for own in found.values():
        is_series &= (
            len({classless.get(each.layer) for each in own if len(each.table)} - {None}) < 2
        )
    # Such a name says nothing of the objects.
    vague = {name for name in stems if is_series and re.search(r"\d|label|annot", name, re.I)}
    for name in dict.fromkeys(UNNAMED_CLASS if name in vague else name for name in stems):
        report.remarks.append(f"Features with no class field are of the class {quoted(name)}.")
    renamed = ClassIndex()
    mapping = np.array([renamed[UNNAMED_CLASS if name in vague else name] for name in met])
    for each in (each for own in found.values() for each in own):
        each.table[:, LABEL] = mapping[each.table[:, LABEL].astype(int)]
    return renamed


def check_dates(found: Found, grids: Mapping[Path, Georeference], report: Report) -> None:
    """Refuse a feature that only its position puts on two rasters of one place that differ."""
    features: dict[Path, dict[tuple[VectorLayer, float], np.ndarray]] = defaultdict(dict)
    for image, own in found.items():
        for each in own:
            for row in each.table[each.is_by_ground]:
                features[image][each.layer, row[PLACE]] = row[:4]
    images = [image for image in features if grids[image].transform]
    footprints = Footprints.together([grids[image] for image in images])
    pairs, read = footprints.overlaps(SAME_PLACE), cache(lambda i: Footprint.read(images[i]))
    dated = [(a, b) for a, b in footprints.overlaps() if are_two_acquisitions(read(a), read(b))]
    for first, second in dated + pairs[:: 1 + len(pairs) // PAIRS_COMPARED]:
        one, other = images[first], images[second]
        shared = [key for key in features[one] if key in features[other]]
        for layer, place in shared[:: 1 + len(shared) // 3]:
            views = [_view(image, features[image][layer, place]) for image in (one, other)]
            if views[0] is not None and views[1] is not None and _differ(views[0], views[1]):
                detail = f"{report.short(one)} and {report.short(other)}"
                report.problem(layer.file, UNDATED, detail, f"feature {place:.0f}")
                return


def _view(image: Path, box: np.ndarray) -> np.ndarray | None:
    """A box's pixels, coarsely, or None if the image does not hold all of it."""
    x1, y1, x2, y2 = box.round().astype(int).tolist()
    with suppress(UserError), open_scene(image) as scene:  # Damage is reported later.
        if 0 <= x1 < x2 <= scene.width and 0 <= y1 < y2 <= scene.height:
            values = scene.read_values((x1, y1, min(x2 - x1, 2048), min(y2 - y1, 2048)))[0]
            return cv2.resize(values.mean(2), (8, 8), interpolation=cv2.INTER_AREA)
    return None


def _differ(one: np.ndarray, other: np.ndarray) -> bool:
    return bool(np.abs(one - other).mean() > SAME_PIXELS * np.abs([one, other]).max())
