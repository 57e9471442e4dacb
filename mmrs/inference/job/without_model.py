"""A layer with no detections, in which a first set of plots is labelled."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mmrs.errors import UserError
from mmrs.geometry import Georeference, Objects
from mmrs.geometry.tiles import plan_tiles
from mmrs.imagery import Stretch, Window, open_scene
from mmrs.imagery.bands import Choice
from mmrs.imagery.description import SAME_SCALE, pixel_size, within
from mmrs.inference.area import AreaOfInterest
from mmrs.inference.inputs import find_images
from mmrs.inference.job.files import read_inputs, sorted_into_visits
from mmrs.inference.job.ground import owned_ground, seen_ground
from mmrs.inference.job.journal import SearchedTile
from mmrs.inference.job.progress import Listener
from mmrs.inference.job.record import USUAL_OBJECT, describe_reading, describe_scene
from mmrs.inference.job.searching import IMAGE_ERRORS, Input, explain
from mmrs.inference.outputs.writers import write_parts
from mmrs.inference.prediction import Prediction
from mmrs.inference.tiling import read_tile
from mmrs.layer.features import crs_text, layer_suffixes
from mmrs.layer.schema import FORMAT_VERSION, Job
from mmrs.layer.writing import SearchWriter

_TILE = 2048


def write_empty_layer(
    scenes: Sequence[str | Path],
    out: Path,
    classes: Sequence[str],
    listener: Listener,
    object_size: float | None = None,
    boxes: str = "upright",
    point_size: float | None = None,
    same_ground: str | None = None,
    aoi: str | Path | None = None,
    bands: Choice | None = None,
    range: Sequence[float] | None = None,
    aoi_field: str | None = None,
    image_gsd: float | None = None,
) -> None:
    """The scenes are still read, to learn where they have data and where they overlap."""
    if out.suffix.lower() != ".gpkg" or not all(classes):
        raise UserError("To label scenes, give --classes a,b and --out FILE.gpkg.")
    sizes = object_size, point_size, image_gsd
    if not all(0 < size < np.inf for size in sizes if size is not None):
        raise UserError("--object-size, --point-size and --image-gsd are positive numbers.")
    areas = AreaOfInterest(aoi, aoi_field) if aoi else None
    stretch = None if range is None else Stretch.of_range(range)
    images, failures = read_inputs(find_images(scenes, listener.say), out, listener)
    seen = {}
    listener.start(len(images))
    for image in images:
        try:
            seen[image], holes = _ground_with_data(image, areas, bands, stretch)
            if holes:
                failures[image.name] = f"{image.name}: a part of it is damaged, and is left out."
        except IMAGE_ERRORS as error:
            failures[image.name] = explain(image.name, error)
        listener.advance(1)
    if not any(ground.area for ground in seen.values()):
        causes = [*failures.values(), "No image has any ground to label, so nothing was written."]
        raise UserError("\n".join(causes))

    job = Job(
        classes=list(dict.fromkeys(classes)),
        geometry="points" if point_size else boxes,
        model="",
        terms="",
        precision="",
        thresholds={},
        format_version=FORMAT_VERSION,
        left_out=list(failures),
        **describe_reading(areas, bands, stretch),
    )
    record, places = SearchWriter(out, job, areas), [image.footprint.place for image in seen]
    sides = [_object_sides(place, *sizes) for place in places]
    parts = _record_scenes(record, seen, areas, same_ground, sides, listener)
    # All but the first are for telling whether a later command asks for the same labelling.
    origin = {"point_size": point_size, "same_ground": same_ground, "image_gsd": image_gsd}
    digest = {"areas": areas.digest if areas else None}
    write_parts(parts, places, out, False, record=record, origin={**origin, **digest})
    for message in failures.values():
        listener.say(message)


def _object_sides(
    place: Georeference, object_size: float | None, point_size: float | None, gsd: float | None
) -> list[float]:
    """A typical object's width and height in pixels, which need not be square on the ground."""
    pixel = pixel_size(place, gsd)
    if point_size and pixel and not object_size:
        return [point_size / metres for metres in pixel]
    side = object_size or USUAL_OBJECT
    aspect = pixel[0] / pixel[1] if pixel else 1
    return [side, side if within(aspect, SAME_SCALE) else side * aspect]


def _ground_with_data(
    image: Input, areas: AreaOfInterest | None, bands: Choice | None, stretch: Stretch | None
) -> tuple[Any, bool]:
    """An image's ground that is not nodata, in its pixels, and whether a part was unreadable."""
    holes: dict[Window, str] = {}
    with open_scene(image.footprint.source, bands, stretch, holes) as scene:
        scene.check_readable()
        boxes = plan_tiles((scene.width, scene.height), _TILE, 1, (1.0, 1.0))
        if areas:
            boxes = boxes[areas.in_pixels(scene.georeference, image.name).touches_tiles(boxes)]
        with scene.sweeping(_TILE):
            blanks = [read_tile(scene, box, _TILE, (1.0, 1.0))[1] for box in boxes]
    unread = [[x, y, x + width, y + height] for x, y, width, height in holes]
    tiles = (SearchedTile(number, None, blank, None, unread) for number, blank in enumerate(blanks))
    return seen_ground(boxes, tiles), bool(holes)


def _record_scenes(
    record: SearchWriter,
    seen: dict[Input, Any],
    areas: AreaOfInterest | None,
    same_ground: str | None,
    object_sides: list[list[float]],
    listener: Listener,
) -> Iterator[Prediction]:
    """Add each scene to the record, and yield an empty result that gives the layer its columns."""
    images, job = list(seen), record.job
    visits = sorted_into_visits(images, same_ground, listener)
    suffixes = layer_suffixes(image.footprint.place for image in images)
    for index, image in enumerate(images):
        place, neighbours = image.footprint.place, visits.neighbours.get(index, [])
        area = areas.in_pixels(place, image.name) if areas else None
        earlier = [(seen[images[i]], images[i].footprint.place) for i in neighbours if i < index]
        file, info = describe_scene(image, object_sides[index])
        visit, suffix = visits.numbers[index], suffixes[crs_text(place)]
        info = replace(info, visit=visit, neighbours=neighbours, suffix=suffix)
        info = replace(info, overlaps=visits.has_no_total(index))
        record.add_scene(index, file, info, owned_ground(seen[image], place, earlier, area))
        kinds = job.geometry == "rotated", job.geometry == "points"
        empty = Prediction(Objects.of(), tuple(job.classes), image.name, place, *kinds)
        has_visits = len(set(visits.numbers)) > 1 or visits.neighbours
        extras = {"date": info.date, "visit": visit} if has_visits else {}
        yield replace(empty, extras=extras).within(area)
