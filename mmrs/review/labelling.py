"""Running a first labelling's command again: its options apply, or the refusal names them."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyogrio

from mmrs.errors import UserError
from mmrs.imagery import Imagery, Stretch
from mmrs.imagery.deliveries.finding import stored_file
from mmrs.inference.area import AreaOfInterest
from mmrs.inference.inputs import find_images, source_name
from mmrs.layer.earlier import read_metadata
from mmrs.layer.geopackage import transaction
from mmrs.layer.reading import Layer
from mmrs.layer.schema import DETECTIONS, ORIGIN
from mmrs.review.classes import add_class
from mmrs.text import first_few


def go_on_labelling(
    scenes: Sequence[str | Path], path: Path, classes: Sequence[str], **options: Any
) -> list[str]:
    """Add any further classes to the layer, and return them. An option left out stays as it was.

    `options` are those of `write_empty_layer`.
    """
    with transaction(path) as file:
        layer = Layer(file, path)
    if layer.job.has_model:
        raise UserError(
            f"{path} exists, and holds other work. Choose another name or, to go on with it, run "
            f"`mmrs review {path}`."
        )
    added = [name for name in dict.fromkeys(classes) if name not in layer.job.classes]
    differences = [*_other_scenes(layer, scenes), *_other_options(layer, options)]
    # A name that was mistyped would open every checked plot again.
    if added and not set(layer.job.classes) <= set(classes):
        differences.append(f"its classes are {','.join(layer.job.classes)}; to add one, name all")
    if differences:
        raise UserError(
            f"{path} was started with other options: {'; '.join(differences)}. To continue it as "
            f"it is, run `mmrs review {path}`. Otherwise choose another --out. You can train on "
            "several layers together."
        )
    if added:
        with transaction(path, writes=True) as file:
            for name in added:
                add_class(Layer(file, path), file, name)
    return added


def _other_scenes(layer: Layer, scenes: Sequence[str | Path]) -> Iterator[str]:
    def identity(path: str | Path) -> str:
        return os.path.realpath(stored_file(Path(path)))

    given = {identity(image): source_name(image) for image in find_images(scenes, lambda _: None)}
    held = {scene: set(map(identity, scene.files(layer.path))) for scene in layer.scenes}
    known = set().union(*held.values())
    left_out = {Path(name).name for name in layer.job.left_out}
    new = [n for key, n in given.items() if key not in known and Path(n).name not in left_out]
    if new:
        yield f"it lacks {first_few(new, 5)}"
    if others := [scene.info.source for scene, files in held.items() if files.isdisjoint(given)]:
        yield f"it also has {first_few(others, 5)}"


def _other_options(layer: Layer, options: dict[str, Any]) -> Iterator[str]:
    job, first = layer.job, layer.scenes[0].info
    about = pyogrio.read_info(layer.path, DETECTIONS + first.suffix)["dataset_metadata"] or {}
    origin = read_metadata(about.get(ORIGIN))
    if options.get("boxes", job.geometry) != job.geometry:
        yield f"its marks are {job.geometry}, and --boxes is {options['boxes']}"
    if "object_size" in options and first.object[0] != options["object_size"]:
        yield f"its --object-size is {first.object[0]:g}, and not {options['object_size']:g}"
    # A layer of format 3 does not record those that are not in `begun`.
    begun = {"point_size": origin.get("point_size"), "bands": job.bands}
    begun |= {name: origin[name] for name in ("same_ground", "image_gsd") if name in origin}
    for name in sorted(begun.keys() & options.keys()):
        flag, before = f"--{name.replace('_', '-')}", begun[name]
        if before != options[name]:
            now = _as_typed(options[name])
            yield (
                f"its {flag} is {_as_typed(before)}, and not {now}"
                if before
                else f"it has no {flag}"
            )
    if "range" in options:
        stretch = Imagery.from_dict({"stretch": job.stretch}).stretch
        if stretch != Stretch.of_range(options["range"]):
            yield f"its --range is not {_as_typed(options['range'])}"
    if "aoi" in options:
        areas = AreaOfInterest(options["aoi"], options.get("aoi_field"))
        if areas.names != job.areas or origin.get("areas", areas.digest) != areas.digest:
            yield f"its areas are not those of --aoi {options['aoi']}"


def _as_typed(value: Any) -> str:
    parts = value if isinstance(value, list) else [value]
    return ",".join(f"{part:g}" if isinstance(part, float) else str(part) for part in parts)
