"""Every parser reads back what was written, and meets damage with a message and nothing else.

MMRS_FUZZ_EXAMPLES=2000 turns the damage tests into a fuzzing run.
"""

import json
import os
import random
import re

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mmrs.datasets import coco_labels, read_dataset
from mmrs.errors import UserError
from tests.datasets.formats import dialects

EXAMPLES = int(os.environ.get("MMRS_FUZZ_EXAMPLES", 40))
TOKENS = [
    *(
        "",
        " ",
        "\t",
        "\n",
        "\r",
        "\0",
        "\ufeff",
        "\x85",
        "-",
        ".",
        ",",
        "/",
        "\\",
        "..",
        "~",
        "#",
        "%",
    ),
    *("nan", "inf", "1e308", "-1", "0", "1e-320", "9" * 5000, "٣", "²", "é", "\\ud800", "\\u0000"),
    *("null", "true", "[]", "{}", "[[]]", '""', "[" * 2000, "*a", "&a", "!!x", ": ", "? ", "="),
    *("<", "&#0;", "<object/>", "<name/>", "<![CDATA[", '<?xml version="1.0" encoding="x"?>'),
]
JSON_VALUES = [None, True, "", "x", "\ud800", -1, 0.5, 10**400, float("nan"), [], {}, [[]], [1] * 4]
WRITERS = {f"in_{name}": write for name, write in dialects.ROTATED.items()}
WRITERS |= {name: write for name, (write, _) in dialects.UPRIGHT.items()}

boxes = st.builds(
    lambda x, y, w, h: [x, y, x + w, y + h], *[st.integers(0, 30)] * 2, *[st.integers(4, 30)] * 2
)
words = st.text(st.characters(categories=["Lu", "Ll"], max_codepoint=0x52F), min_size=1, max_size=5)


@pytest.mark.parametrize("format", ["yolo", "coco", "voc", "dota"])
@settings(max_examples=12, suppress_health_check=list(HealthCheck))
@given(
    names=st.lists(words.map("{} &x".format), min_size=3, max_size=3, unique=True),
    objects=st.lists(
        st.tuples(st.integers(0, 2), boxes), min_size=1, max_size=3, unique_by=lambda o: o[0]
    ),
)
def test_what_is_written_is_read_back(sample, tmp_path_factory, format, names, objects):
    sample.classes, sample.splits = names, {"train": ["a"], "val": ["b"]}
    sample.objects = {"a": objects, "b": objects[-1:]}
    sample.check(read_dataset(getattr(sample, format)(tmp_path_factory.mktemp("set"))))


def damaged(content, chance):
    if content.startswith((b"{", b"[")) and chance.random() < 0.6:
        return json.dumps(with_a_wrong_value(json.loads(content), chance)).encode()
    pieces = re.findall(rb"[\w.]+|[^\w.]", content)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(pieces) + 1)
        new = [chance.choice(TOKENS).encode()] * 6 + [chance.randbytes(2), *pieces[at - 2 : at]]
        pieces[at : at + chance.choice([0, 1, 1, 1, 5, 9999])] = [chance.choice(new)]
    return b"".join(pieces)


def with_a_wrong_value(value, chance):
    if not (isinstance(value, dict | list) and value) or chance.random() < 0.1:
        return chance.choice(JSON_VALUES)
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = with_a_wrong_value(value[key], chance)
    if chance.random() < 0.05:
        del value[key]
    return value


def write_target(target, sample, root):
    """A sound dataset, and the file of it to damage."""
    sample.splits = {"train": ["a"], "val": ["b"]}
    if target in ("coco", "voc", "dota"):
        files = {
            "coco": "annotations/val.json",
            "voc": "Annotations/b.xml",
            "dota": "val/labelTxt/b.txt",
        }
        return getattr(sample, target)(root) / files[target]
    if target in WRITERS:
        sample.image(root / "a.png", (dialects.WIDTH, dialects.HEIGHT))
        name, text = WRITERS[target]([("car", 50, 40, 30, 10, 20), ("bus", 150, 70, 40, 12, 0)])
        return sample.write(root / name, text)
    if target == "ucas":
        for kind in ("CAR", "PLANE"):
            sample.image(root / kind / "P0001.png")
            values = (10, 10, 20, 10, 20, 20, 10, 20, 0, 10, 10, 10, 10)
            line = "".join(f"{value:.1e}\t" for value in values)
            file = sample.write(root / kind / "P0001.txt", line + "\n")
        return file
    if target in ("geojson", "gpkg", "shp"):
        pyogrio, shapely = map(pytest.importorskip, ("pyogrio", "shapely"))
        sample.image(root / "a.png")
        sample.write(root / "a.pgw", "1\n0\n0\n-1\n500000\n4000000\n")
        sample.write(root / "a.png.aux.xml", "<PAMDataset><SRS>EPSG:32633</SRS></PAMDataset>")
        shapes = shapely.to_wkb([shapely.box(500_010, 3_999_950, 500_030, 3_999_980)] * 2)
        options = {"crs": "EPSG:32633", "geometry_type": "Polygon"}
        pyogrio.raw.write(
            root / f"x.{target}", shapes, [np.array(["a", "b"], object)], ["class"], **options
        )
        return root / f"x.{target}"
    sample.yolo(root)
    texts = {
        "yolo": ("labels/val/b.txt", sample.yolo_text("b") + "1 .1 .1 .5 .2 .3 .6"),
        "names": ("classes.txt", "boat\ncar\nplane\n"),
        "list": ("val.txt", "./images/val/b.jpg\n"),
        "yaml": (
            "data.yaml",
            "path: .\ntrain: [images/train]\nval: images/val\nnc: 3\nnames: {0: a, 1: b, 2: c}",
        ),
        "darknet": (
            "obj.data",
            "classes = 3\ntrain = images/train\nvalid = images/val\nnames = data/classes.txt\n",
        ),
    }
    return sample.write(root / texts[target][0], texts[target][1])


@pytest.mark.parametrize(
    "target",
    [
        "yolo",
        "names",
        "list",
        "yaml",
        "darknet",
        "coco",
        "voc",
        "dota",
        "ucas",
        "geojson",
        "gpkg",
        "shp",
        *WRITERS,
    ],
)
@pytest.mark.slow
def test_damage_gives_sound_records_or_a_message(sample, tmp_path, target):
    file = write_target(target, sample, tmp_path / "set")
    sound = file.read_bytes()
    read_dataset(tmp_path / "set")
    refused = 0
    for seed in range(EXAMPLES):
        file.write_bytes(damaged(sound, random.Random(seed)))
        try:
            data = read_dataset(tmp_path / "set")
        except UserError as error:
            refused += 1
            assert len(str(error).encode()) < 10_000
            continue
        for records in data.splits.values():
            json.dumps(coco_labels(records, data.classes, data.category_ids), allow_nan=False)
            for record in records:
                assert (record.counted.boxes.sides > 0).all() and (record.boxes >= 0).all()
                assert (record.boxes[:, 2:] <= [record.width, record.height]).all()
                for column in (record.corners, record.difficult, record.any_class):
                    assert column is None or len(column) == len(record.objects)
                    assert column is None or np.isfinite(column).all()
                assert ((record.labels >= 0) & (record.labels < len(data.classes))).all()
    assert refused
