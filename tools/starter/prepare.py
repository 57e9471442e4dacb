#!/usr/bin/env python3
"""Turn the starters' sources, as published, into the datasets that their configs name.

Usage: prepare.py SOURCES OUT [NAME ...]

SOURCES has a folder for each source in docs/starter.md and in the README beside this script, and
outlining.py's hulls.json. For the model-labelled datasets it also has the starters of format 3:
overhead.onnx and overhead-open.onnx.
"""

import csv
import json
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from xml.etree import ElementTree

import clutter
import cv2
import numpy as np
import pasting
import rasterio
from labelling import Teacher, cover
from sheets import Sample, one_in, write_source
from starter_training import AIRCRAFT, BOAT, CLASSES, LARGE, LARGE_KINDS, LARGE_VEHICLE, VEHICLE

from mmrs.datasets import Record, read_dataset
from mmrs.geometry import Boxes, Objects
from mmrs.imagery import PAD_VALUE, read_image

ROOT = Path(sys.argv[1])
NOTHING = Objects.of(np.zeros((0, 4)), [])
HELD_OUT_SHEETS = ("1", "2", "15")  # of Estonia's map: 11 of the 43 images
BUS_WIDTH = 14  # pixels, in Estonia's images
WILD = ("agricultural", "beach", "chaparral", "forest", "golfcourse")  # UC Merced's, with no cars
STREETS = {
    **dict.fromkeys(("parkinglot", "intersection", "freeway", "overpass"), 1),
    **dict.fromkeys(("denseresidential", "mediumresidential", "mobilehomepark", "buildings"), 2),
    **dict.fromkeys(("sparseresidential", "storagetanks", "tenniscourt"), 3),
}
# The parts of ships_aerial whose boxes lie on their ships, and how far each was enlarged.
SHIP_SETS = {
    r"[xs]\d+": 1,
    r"(PE|SA|VAK|eo|bck)_\d+": 1,
    r"Test\d+": 1.54,
    r"d\d+": 4,
    r"ship_\d+": 6.15,
}


def origin(record: Record) -> str:
    return re.sub(r"(_(jpg|png|JPG))*(\.rf\..*|\.\w+)$", "", record.path.name)


def records(name: str) -> list[Record]:
    """Of a publisher's copies of an image, the least turned, whose boxes are tightest."""
    data = read_dataset(ROOT / name, skip_missing=True)
    copies = defaultdict(list)
    for record in data.all_records:
        is_tile = name == "aerial_maritime"  # whose tiles of one photo share its name
        copies[record.name if is_tile else origin(record), record.width].append(record)

    def looseness(record: Record) -> tuple:
        return -len(record.boxes), record.counted.boxes.areas.sum()

    return [min(copies[key], key=looseness) for key in sorted(copies)]


def sample(record: Record, site: str, is_held_out: bool, labels: object = None) -> Sample:
    objects = record.counted if labels is None else record.relabelled(np.array(labels)).counted
    return Sample(site, read_image(record.path), objects[objects.labels >= 0], is_held_out)


def plain(
    name: str, site_of: str = ".*", every: int = 1, zoom: float = 1, labels: object = None
) -> Callable[[], Iterator[Sample]]:
    """A tenth of the sites is held out. `site_of` finds the site in an image's name."""

    def samples() -> Iterator[Sample]:
        for record in records(name)[::every]:
            site = re.search(site_of, origin(record))[0]
            yield sample(record, site, one_in(10, site), labels).scaled(zoom)

    return samples


def simd() -> Iterator[Sample]:
    data = read_dataset(ROOT / "simd")
    for split in ("train", "val"):
        for record in data.splits[split]:
            yield sample(
                record, record.path.stem, split == "val", list(map(CLASSES.index, data.classes))
            )


def estonia() -> Iterator[Sample]:
    """Its buildings are only partly labelled."""
    content = json.loads((ROOT / "estonia/test/annotations-test_20.json").read_text())
    labels = {1: VEHICLE, 2: AIRCRAFT, 3: LARGE, 4: BOAT, 6: LARGE}
    for image in content["images"]:
        own = [a for a in content["annotations"] if a["image_id"] == image["id"]]
        own = [a for a in own if a["category_id"] in labels]
        boxes = np.array([a["bbox"] for a in own]).reshape(-1, 2, 2).cumsum(1).reshape(-1, 4)
        objects = Objects.of(boxes, [labels[a["category_id"]] for a in own])
        sheet = image["file_name"].split("_")[1]
        pixels = read_image(ROOT / "estonia/test/testing_20" / image["file_name"])
        yield Sample(sheet, pixels, objects, sheet in HELD_OUT_SHEETS)


@cache
def ucmerced_images(*kinds: str) -> list[Path]:
    paths = sorted((ROOT / "ucmerced/Images").glob("*/*.tif"))
    return [path for path in paths if path.parent.name in kinds or not kinds]


def ucmerced() -> Iterator[Sample]:
    """Its aircraft, several times over, among other land. Neighbours in number share a site."""
    for line in Path(__file__).with_name("aircraft.txt").read_text().splitlines()[1:]:
        number, *boxes = line.split()
        objects = Objects.of(np.array([box.split(",") for box in boxes], float), [0] * len(boxes))
        pixels = read_image(ROOT / f"ucmerced/Images/airplane/airplane{number}.tif")
        is_held_out = 19 <= int(number) <= 37
        yield from [Sample(number, pixels, objects, is_held_out)] * (1 if is_held_out else 4)
    for path in ucmerced_images()[::3]:
        if path.parent.name not in ("airplane", "harbor"):
            yield Sample(path.stem, read_image(path), NOTHING)


def trees() -> Iterator[Sample]:
    """Points as boxes of 6 m, a third of them in false colour. The test list is not read."""
    folder = ROOT / "naip_urban_trees"
    for split, every in (("train", 2), ("val", 5)):
        for index, name in enumerate((folder / f"{split}.txt").read_text().split()[::every]):
            if (labels := folder / f"csv/{name}.csv").exists():
                points = np.loadtxt(labels, delimiter=",", skiprows=1, ndmin=2).reshape(-1, 2) + 0.5
                with rasterio.open(folder / f"images/{name}.tif") as file:
                    pixels = np.dstack(file.read([1, 2, 3] if index % 3 else [4, 1, 2]))
                objects = Objects.of(np.hstack([points - 5, points + 5]), [0] * len(points))
                yield Sample(name, pixels, objects, split == "val")


def crowns() -> Iterator[Sample]:
    """Only labelled images. SJER's 2017 shows the same ground as its later year."""
    for labels in sorted((ROOT / "neon_crowns").glob("*/annotations/*.xml")):
        path = labels.parents[1] / f"{labels.stem}.tif"
        boxes = [
            [float(box.findtext(side)) for side in ("xmin", "ymin", "xmax", "ymax")]
            for box in ElementTree.parse(labels).iter("bndbox")
        ]
        if path.exists() and boxes and (pixels := read_image(path)).shape[:2] == (400, 400):
            yield Sample(path.stem, pixels, Objects.of(boxes), one_in(5, path.stem))


def tanks() -> Iterator[Sample]:
    boxes = defaultdict(list)
    with open(ROOT / "airbus_tanks/annotations.csv") as file:
        for row in csv.DictReader(file):
            boxes[row["image_id"]].append(row["bounds"].strip("()").split(","))
    for name, rows in sorted(boxes.items()):
        objects = Objects.of(np.array(rows, float))
        pixels = read_image(ROOT / f"airbus_tanks/images/{name}.jpg")
        whole = Sample(name, pixels, objects[objects.boxes.has_area], one_in(10, name))
        yield from [whole] if whole.is_held_out else whole.parts_with_objects(512)


def buildings() -> Iterator[Sample]:
    """Groups 1 and 5 are badly labelled. Their roofs show what is not a vehicle."""
    for record in records("oam_buildings"):
        if record.path.parent.name in ("2", "3", "4"):
            yield sample(record, record.path.stem, one_in(40, record.path.stem))


def first_band(path: Path) -> np.ndarray:
    with rasterio.open(path) as file:
        return file.read(1)


def sentinel_ships() -> Iterator[Sample]:
    for labels in sorted((ROOT / "sen2ships").rglob("*_coco.json")):
        port = labels.stem.removesuffix("_coco")
        if len(files := sorted((ROOT / "sen2ships" / port).glob("*.tiff"), reverse=True)) == 3:
            values = np.dstack([*map(first_band, files)])
            pixels = np.uint8(255 * (values / np.quantile(values, 0.99)).clip(0, 1) ** 0.7)
            boxes = [each["bbox"] for each in json.loads(labels.read_text())["annotations"]]
            whole = Sample(port, pixels, Objects.of(Boxes.from_xywh(boxes)), port == "genoa")
            yield from whole.parts_with_objects(192)


def ships() -> Iterator[Sample]:
    for record in records("ships_aerial"):
        name = origin(record)
        for pattern, enlarged in SHIP_SETS.items():
            if (
                re.fullmatch(pattern, name)
                and record.width > 100
                and (enlarged == 1 or one_in(2, name))
            ):
                yield sample(record, name, one_in(30, name[::-1])).scaled(1 / enlarged)


@cache
def simd_completed() -> list[Sample]:
    """It leaves whole car parks and marinas unlabelled, which would teach a model to miss them."""
    # One has learned SIMD's omissions, and the other takes its lettering for cars.
    own = Teacher(ROOT / "overhead.onnx", doubtful=0.25, sure=0.45)
    other = Teacher(ROOT / "overhead-open.onnx", 0.45, 0.45, second=ROOT / "overhead.onnx")

    def completed(each: Sample) -> Sample:
        return other.labelled(own.labelled(each, 0.45, [VEHICLE, AIRCRAFT]), 0.5, [VEHICLE, BOAT])

    return [each if each.is_held_out else completed(each) for each in simd()]


def simd_harbours() -> Iterator[Sample]:
    return (each for each in simd_completed() if (each.objects.labels == BOAT).sum() >= 8)


def ucmerced_labelled(
    kinds: dict[str, int], zoom: float, label: int
) -> Callable[[], Iterator[Sample]]:
    """`kinds` gives the step at which each folder's images are taken."""

    def samples() -> Iterator[Sample]:
        model = Teacher(ROOT / "overhead-open.onnx", doubtful=0.18, sure=0.4)
        paths = [path for kind, step in kinds.items() for path in ucmerced_images(kind)[::step]]
        for path in paths:
            own = Sample(path.stem, read_image(path), NOTHING, path == paths[0])
            own = model.labelled(own, zoom, [label])
            painted, labelled = (
                (own.pixels == PAD_VALUE).all(2).sum(),
                own.objects.boxes.areas.sum(),
            )
            is_crowded = path.parent.name in ("harbor", "parkinglot")
            # The model fails on a few crowded images, and then doubts or misses most of each.
            if own.is_held_out or not is_crowded or labelled > max(4 * painted, 6000):
                yield own._replace(objects=replace(own.objects, labels=0 * own.objects.labels))

    return samples


def cut(samples: Iterator[Sample], cutter: Callable, labels: list[int]) -> list[pasting.Cutout]:
    return [
        cutout
        for _, pixels, objects, is_held_out in samples
        if not is_held_out
        for cutout in cutter(pixels, objects.boxes.envelopes[np.isin(objects.labels, labels)])
    ]


def estonian_buses() -> list[pasting.Cutout]:
    return cut(estonia(), partial(pasting.buses_aslant, width=BUS_WIDTH), [LARGE])


def simd_buses() -> list[pasting.Cutout]:
    return cut(simd(), pasting.buses_along_axes, LARGE_KINDS)


def pasted(cars: list, boats: list, count: int) -> Iterator[Sample]:
    rng = np.random.default_rng(0)
    harbours, wild = ucmerced_images("harbor"), ucmerced_images(*WILD)
    print(f"Pasting {len(cars)} cars and {len(boats)} boats")
    for index in range(count):
        if index % 10 == 4:
            pixels = cv2.resize(read_image(rng.choice(wild)), (pasting.SIDE,) * 2)
            yield Sample("wild", pixels, NOTHING)
            continue
        is_marina, is_sea = index % 2, index % 10 in (3, 9)
        if is_marina:
            colours = read_image(rng.choice(harbours)).reshape(-1, 3)
            water = np.quantile(colours, 0.25, 0) + rng.uniform(-10, 30) + rng.normal(0, 6, 3)
            ground = water + pasting.waves(rng.uniform(0, 22 if is_sea else 5), rng)[..., None]
        else:
            ground = paving(rng)
        pixels, boxes = pasting.packed_scene(
            boats if is_marina else cars, ground, is_marina, is_sea, rng
        )
        yield Sample("generated", pixels, Objects.of(boxes, [is_marina] * len(boxes)), index < 2)


def paving(rng: np.random.Generator) -> np.ndarray:
    land = ucmerced_images("runway", "agricultural", "beach")
    ground = read_image(rng.choice(land)).astype(float)
    ground += rng.uniform(0.3, 1) * (ground.mean(2, keepdims=True) - ground)
    return ground * rng.uniform(60, 180) / ground.mean()


def depots(buses: list, count: int, plain_roofs: bool = False) -> Iterator[Sample]:
    """Buses and lorries are rare in the sources, and never parked as closely as a drone sees."""
    rng = np.random.default_rng(0)
    print(f"Pasting {len(buses)} buses and lorries")
    for index in range(count):
        zoom, fleet = rng.uniform(1.6, 3.4), buses
        # Estonia's buses have fittings on top. If the only rows of plain, bright boxes that a
        # model sees are skylights, it misses whole depots of school buses.
        if plain_roofs and index % 3:
            paint = (rng.uniform(190, 250) + rng.normal(0, 4, 3)).clip(0, 255)
            fleet = [pasting.with_plain_roof(bus, paint, rng) for bus in buses]
        pixels, boxes = pasting.packed_scene(fleet, paving(rng), False, False, rng, zoom)
        yield Sample("generated", pixels, Objects.of(boxes, 1), index < 2)


def cluttered() -> Iterator[Sample]:
    """With a few cars too, since training draws hardly any window that has no object."""
    rng, wild = np.random.default_rng(0), ucmerced_images(*WILD)
    cars = cut(estonia(), pasting.cars_along_axes, [VEHICLE])
    for index in range(480):
        ground = read_image(rng.choice(wild)) if index % 3 else np.uint8(paving(rng).clip(0, 255))
        ground = cv2.resize(ground, (pasting.CANVAS,) * 2, interpolation=cv2.INTER_CUBIC)
        for _ in range(rng.integers(4)):
            ground = clutter.with_building(ground, rng)
        pixels, boxes = pasting.packed_scene(cars, ground, False, True, rng)
        yield with_lettering(Sample("generated", pixels, Objects.of(boxes), index < 2), rng, 7)


def factories() -> Iterator[Sample]:
    """Beside parked buses or cars, so that only the roof itself tells them apart."""
    rng = np.random.default_rng(0)
    cars = cut(estonia(), pasting.cars_along_axes, [VEHICLE])
    buses = estonian_buses()
    for index in range(320):
        cutouts, zoom = (buses, rng.uniform(1.4, 3)) if index % 2 else (cars, 1)
        pixels, boxes = pasting.packed_scene(cutouts, paving(rng), False, False, rng, zoom)
        roof, is_roof = clutter.factory_roof(paving(rng), len(pixels), rng)
        objects = Objects.of(boxes, index % 2)
        objects = objects[cover(is_roof, objects) < 0.7]
        yield Sample("generated", np.where(is_roof[..., None], roof, pixels), objects, index < 2)


def decoys(real: Iterable[Sample], buses: list, count: int) -> Iterator[Sample]:
    """Depots with rows of real things that are not buses, cut out and pasted as the buses are.

    A model tells drawn roofs by their being drawn, and still takes real skylights for buses.
    """
    rng = np.random.default_rng(0)
    strips = [
        strip
        for each in real
        if not each.is_held_out
        for strip in pasting.strips(each.pixels, ~each.mask(each.objects), rng)
    ]
    print(f"Pasting {len(strips)} decoys")

    def some(cutouts: list) -> list:
        """A roof repeats a few kinds of fitting. So does a fleet, or sameness would tell."""
        return [cutouts[i] for i in rng.integers(len(cutouts), size=rng.choice([1, 2, 3, 30]))]

    for index in range(count):
        ground, zoom = paving(rng), 1.2 * 2.5 ** rng.random()
        pixels, boxes = pasting.packed_scene(some(buses), ground, False, False, rng, zoom)
        roof = ground * rng.uniform(0.7, 1.3, 3) if index % 2 else ground
        rows, _ = pasting.packed_scene(some(strips), roof, False, False, rng, zoom)
        is_decoy = np.rot90(np.tri(len(pixels), k=rng.integers(150), dtype=bool), index // 2)
        objects = Objects.of(boxes, 1)
        objects = objects[cover(is_decoy, objects) < 0.7]
        pixels = np.where(is_decoy[..., None], rows, pixels)
        # Google Earth's images are sharpened, and pasting has blurred these.
        amount, blurred = rng.uniform(0, 2), cv2.GaussianBlur(pixels, (0, 0), 1)
        pixels = cv2.addWeighted(pixels, 1 + amount, blurred, -amount, 0)
        yield Sample("generated", pixels, objects, index < 2)


def with_lettering(sample: Sample, rng: np.random.Generator, most_lines: int) -> Sample:
    lettered = clutter.lettered(sample.pixels, rng, rng.integers(most_lines + 1))
    is_object = sample.mask(sample.objects)[..., None]
    return sample._replace(pixels=np.where(is_object, sample.pixels, lettered))


def with_credits(samples: Iterator[Sample]) -> Iterator[Sample]:
    """Lettering among real objects too, or a model would learn to ignore only lettered ground."""
    rng = np.random.default_rng(0)
    return (each if each.is_held_out else with_lettering(each, rng, 2) for each in samples)


def pasted_open() -> Iterator[Sample]:
    boats = [
        pasting.cut_out(read_image(ROOT / "ucmerced/Images/harbor" / name), np.int32(outline))
        for name, outlines in json.loads((ROOT / "hulls.json").read_text()).items()
        for outline in outlines
    ]
    return pasted(cut(estonia(), pasting.cars_along_axes, [VEHICLE]), boats, 640)


def pasted_research() -> Iterator[Sample]:
    cars = cut(simd(), pasting.cars_along_axes, [CLASSES.index("car"), CLASSES.index("van")])
    cars += cut(SOURCES["cats_drone_cars"][1](), pasting.cars_along_axes, [0])
    return pasted(cars, cut(SOURCES["ge_ships"][1](), pasting.boats_on_water, [0]), 320)


SOURCES = {
    "simd": (CLASSES, lambda: with_credits(simd_completed())),
    "simd_harbours": (CLASSES, simd_harbours),
    "marinas": (["boat"], ucmerced_labelled({"harbor": 1}, 1, BOAT)),
    "streets": (["vehicle"], ucmerced_labelled(STREETS, 1.5, VEHICLE)),
    "estonia": (CLASSES[: LARGE + 1], lambda: with_credits(estonia())),
    "ucmerced": (["aircraft"], ucmerced),
    "naip_urban_trees": (["tree"], trees),
    "naip_turbines": (["wind turbine"], plain("naip_turbines", r"m_\d+")),
    "aerial_maritime": (
        ["boat", "vehicle", "dock", "lift"],
        plain("aerial_maritime", r"DJI_\d{3}", zoom=0.5, labels=[0, 1, 2, 0, 3]),
    ),
    "pasted_open": (["vehicle", "boat"], pasted_open),
    "pasted_research": (["vehicle", "boat"], pasted_research),
    "cats_drone_cars": (["vehicle"], plain("cats_drone_cars", r"^[^_]+", every=4)),
    "hrplanes": (["aircraft"], plain("hrplanes", r"^[^_]+")),
    "aerial_airport": (["aircraft"], plain("aerial_airport")),
    "ge_ships": (["boat"], plain("ge_ships")),
    "ships_aerial": (["boat"], lambda: (s for s in ships() if len(s.pixels) > 200)),
    "ship_chips": (["boat"], lambda: (s for s in ships() if len(s.pixels) < 200)),
    "planet_ships": (["boat"], plain("planet_ships", r"^\d+_\d+")),
    "cafo": (["barn"], plain("cafo", r"_\d+", every=2, zoom=0.5)),
    "zebra_crossings": (["crossing"], plain("zebra_crossings", r"_\d+", every=2, zoom=0.6)),
    "drone_solar": (["solar panel"], plain("drone_solar")),
    "depots_open": (
        ["vehicle", LARGE_VEHICLE],
        lambda: depots(estonian_buses(), 480, plain_roofs=True),
    ),
    "depots_research": (["vehicle", LARGE_VEHICLE], lambda: depots(simd_buses(), 320)),
    "decoys_open": (
        ["vehicle", LARGE_VEHICLE],
        lambda: decoys([*estonia(), *SOURCES["streets"][1]()], estonian_buses(), 320),
    ),
    "decoys_research": (
        ["vehicle", LARGE_VEHICLE],
        lambda: decoys([*estonia(), *simd_completed()], estonian_buses() + simd_buses(), 640),
    ),
    "clutter": (["vehicle"], cluttered),
    "factories": (["vehicle", LARGE_VEHICLE], factories),
    "neon_crowns": (["tree"], crowns),
    "false_colour_palms": (["tree"], plain("false_colour_palms", r"^tile_\d+")),
    "airbus_tanks": (["storage tank"], tanks),
    "cannes_pools": (["swimming pool"], plain("cannes_pools", r"-\d+?(?=\d{0,2}$)")),
    "oam_buildings": (["building"], buildings),
    "sen2ships": (["boat"], sentinel_ships),
    "junkyard_cars": (
        ["vehicle"],
        lambda: (sample(r, "yard", True) for r in records("junkyard_cars")),
    ),
}

if __name__ == "__main__":
    for name in sys.argv[3:] or SOURCES:
        classes, samples = SOURCES[name]
        write_source(Path(sys.argv[2], name), classes, samples())
