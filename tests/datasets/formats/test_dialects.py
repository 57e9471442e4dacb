"""Each tool's format gives the boxes and corners that were drawn."""

import json

import numpy as np
import pytest

from mmrs.datasets import coco_labels, read_dataset
from mmrs.errors import UserError
from mmrs.evaluation import score
from tests.datasets.formats import dialects
from tests.datasets.formats.dialects import HEIGHT, ROTATED, UPRIGHT, WIDTH

NAMES = ("small ship", "船 & <é>", "no")


def shapes(seed):
    """Far enough apart not to be doubles. The last leaves the image."""
    random = np.random.default_rng(seed)
    low, high = [40, 25, 4, 1], [80, 40, 10, 359]
    return [(NAMES[i % 3], 30.0 + 55 * i, *random.uniform(low, high).tolist()) for i in range(4)]


@pytest.fixture
def read(sample, tmp_path):
    sample.image(tmp_path / "a.png", (WIDTH, HEIGHT))

    def write_and_read(name, content, **options):
        sample.write(
            tmp_path / name, content if isinstance(content, str | bytes) else json.dumps(content)
        )
        data = read_dataset(tmp_path, **options)
        (record,) = data.splits["train"]
        return [data.classes[label] for label in record.labels], record

    return write_and_read


def refused(read, *file):
    with pytest.raises(UserError) as caught:
        read(*file)
    return str(caught.value)


@pytest.mark.parametrize("dialect", ROTATED)
def test_rotated_boxes_keep_their_corners(read, dialect):
    for seed in range(8):
        drawn = shapes(seed)
        name, text = ROTATED[dialect](drawn)
        names, record = read(name, text.encode("utf-16") if seed % 2 else text)
        expected = np.array([dialects.corners(shape) for shape in drawn])
        envelopes = np.hstack([expected.min(1), expected.max(1)]).clip(0, [WIDTH, HEIGHT] * 2)
        assert names == [shape[0] for shape in drawn]
        np.testing.assert_allclose(record.boxes, envelopes, atol=1e-3)
        np.testing.assert_allclose(np.sort(record.corners, 1), np.sort(expected, 1), atol=1e-3)


@pytest.mark.parametrize("dialect", ROTATED)
def test_upright_boxes_have_no_corners(read, dialect):
    _, record = read(*ROTATED[dialect]([("car", 50.5, 40, 20, 10, 0)]))
    assert (record.corners, record.boxes.round(6).tolist()) == (None, [[40.5, 35, 60.5, 45]])


@pytest.mark.parametrize("dialect", UPRIGHT)
def test_formats_of_upright_boxes(read, dialect):
    write, name = UPRIGHT[dialect]
    for seed in range(8):
        drawn = shapes(seed)[:3]
        names, record = read(*write(drawn))
        assert names == [name] * 3
        np.testing.assert_allclose(record.boxes, [dialects.upright(shape) for shape in drawn])


def test_a_polygon_gives_its_least_rectangle(read):
    shapely = pytest.importorskip("shapely")
    for seed in range(20):
        # Long, since a round outline has no orientation.
        points = np.random.default_rng(seed).uniform(0, [70, 25], (3 + seed % 6, 2))
        points = points @ [[0.8, 0.6], [-0.6, 0.8]] + [30, 10]
        _, record = read("a.json", {"shapes": [{"label": "x", "points": points.tolist()}]})
        rectangle, hull = shapely.Polygon(record.corners[0]), shapely.MultiPoint(points)
        assert rectangle.area == pytest.approx(hull.minimum_rotated_rectangle.area, rel=1e-5)
        assert rectangle.buffer(1e-6).contains(hull)


def test_corners_and_flags_stay_with_their_objects_through_every_filter(read):
    drawn = [
        ("car", 500, 60, 30, 8, 20),  # outside
        ("van", 40, 60, 30, 8, 30),  # of a dropped class
        ("car", 80, 60, 60, 8, 45),
        ("car", 80, 60.1, 60, 8, 45),  # doubled
        ("car", 80, 60, 60, 8, 135),  # crossing, with the same envelope
    ]
    name, text = ROTATED["dota"](drawn)
    _, record = read(name, text.removesuffix("0\n") + "1", rename={"van": None})
    np.testing.assert_allclose(record.corners, [dialects.corners(drawn[i]) for i in (2, 4)])
    assert record.difficult.tolist() == [False, True]


def test_an_ignored_region_holds_for_every_class(read, tmp_path):
    _, record = read("a.txt", "10,20,20,10,1,4,0,0\n100,5,80,90,0,0,0,0\n10,60,9,9,0,11,0,0")
    assert record.objects.ignored.tolist() == [False, True, True]
    data = read_dataset(tmp_path, rename={"pedestrian": None}).with_classes(["boat", "bus", "car"])
    labels = coco_labels(data.splits["train"], data.classes, data.category_ids)

    def ap(*boxes):
        found = [
            {"image_id": record.image_id, "category_name": "car", "bbox": box, "score": 1 - n / 10}
            for n, box in enumerate([*boxes, [10, 20, 20, 10]])
        ]
        return score(labels, found)["AP"]

    assert (ap([120, 20, 20, 10], [11, 61, 7, 7]), ap([50, 20, 20, 10])) == pytest.approx((1, 0.5))


def test_nwpus_negatives_share_the_names_of_its_positives(sample, tmp_path):
    for folder in ("negative image set", "positive image set"):
        sample.image(tmp_path / folder / "001.jpg")
    sample.write(tmp_path / "ground truth/001.txt", "(10,20),(30,30),1")
    found = {r.name: len(r.boxes) for s in read_dataset(tmp_path).splits.values() for r in s}
    assert found == {"negative image set/001.jpg": 0, "positive image set/001.jpg": 1}


def test_xviews_names_come_from_its_own_file(read, sample, tmp_path):
    sample.write(
        tmp_path / "xview_class_labels.txt", "11:Fixed-wing Aircraft\n17:Passenger Vehicle"
    )
    assert read(*dialects.xview(shapes(0)[:1]))[0] == ["Passenger Vehicle"]


def test_labelmes_other_shapes(read):
    entries = [
        {"label": "tank", "shape_type": "circle", "points": [[50, 50], [53, 54]]},
        {"label": "car", "shape_type": "rectangle", "points": [[30, 20], [10, 25]]},
        {"label": "bus", "group_id": 1, "points": [[100, 10], [110, 10], [110, 20]]},
        {"label": "bus", "group_id": 1, "points": [[120, 10], [130, 10], [130, 30]]},
        {"label": "__ignore__", "points": [[0, 80], [40, 80], [40, 110]]},
    ]
    names, record = read("a.json", {"shapes": entries})
    assert names == ["tank", "car", "bus"]
    assert record.boxes.tolist() == [[45, 45, 55, 55], [10, 20, 30, 25], [100, 10, 130, 30]]
    assert record.any_class.tolist() == [False, False, False, True]
    entries[1]["shape_type"] = "line"
    assert "a.json, shape 2: 'line'" in refused(read, "a.json", {"shapes": entries})


def test_cvats_other_shapes_and_tracks(read, sample, tmp_path):
    inner = (
        '<tag label="sunny"/><ellipse label="tank" cx="50" cy="50" rx="20" ry="5" rotation="90"/>'
        '<mask label="oil" rle="1, 5" left="3" top="4" width="10" height="20"/>'
        '<polygon label="bus" points="100,10;130,10;110,30"/>'
    )
    text = f'<annotations><image name="a.png">{inner}</image></annotations>'
    boxes = read("labels.xml", text)[1].boxes.round(6).tolist()
    assert boxes == [[45, 30, 55, 70], [3, 4, 13, 24], [100, 10, 130, 30]]
    assert "line 1: points" in refused(read, "labels.xml", text.replace("polygon", "points"))

    (tmp_path / "a.png").rename(tmp_path / "frame_000007.PNG")
    box = ("", 20, 30, 10, 4, 0)
    track = dialects.cvat_box(box, 'frame="7"') + dialects.cvat_box(box, 'frame="8" outside="1"')
    names, record = read(
        "labels.xml", f'<annotations><track label="car">{track}</track></annotations>'
    )
    assert (names, record.boxes.tolist()) == (["car"], [[15, 28, 25, 32]])


def test_label_studio_takes_one_finished_annotation(read):
    name, text = dialects.label_studio(shapes(0)[:2])
    (task,) = json.loads(text)
    first = task["annotations"][0]
    task["annotations"].insert(0, {"result": first["result"][:1]})
    assert "several annotations" in refused(read, name, [task])
    task["annotations"][0]["was_cancelled"] = True
    first["result"].append({"type": "choices", "value": {"choices": ["cloudy"]}})
    assert read(name, [task])[0] == list(NAMES[:2])
    first["result"].append({"type": "brushlabels", "value": {"rle": [1], "brushlabels": ["oil"]}})
    assert "task 1: 'brushlabels'" in refused(read, name, [task])


@pytest.mark.parametrize(
    "text",
    [
        "image_path,xmin,ymin,xmax,ymax,label\ra.png,10.5,20,30,30,007",
        "sep=;\r\nShips, 2024\r\n\r\nLabel;X min;Y min;X max;Y max;File name\r\n"
        "007;10,5;20;30;30;a.png\r\n;;;;;",
        "filename\twidth\theight\tclass\txmin\tymin\txmax\tymax\na.png\t200\t120\t007\t10.5\t20\t30\t30",
        'image_id, class, bounds\na.png, 007, "(10.5, 20, 30, 30)"\na.png,,',
        "C:\\set\\a.png,10.5,20,30,30,007",
    ],
)
def test_tables_as_people_save_them(read, text):
    names, record = read("labels.csv", text)
    assert (names, record.boxes.tolist()) == (["007"], [[10.5, 20, 30, 30]])


BOX = "<bndbox><xmin>9</xmin><ymin>9</ymin><xmax>30</xmax><ymax>30</ymax></bndbox>"
HEADER = "image,xmin,ymin,xmax,ymax"


def one_object(inner):
    return f"<annotation>\n<object><name>car</name>{inner}</object></annotation>"


@pytest.mark.parametrize(
    "name, text, message",
    [
        (
            "a.xml",
            f"<annotation>\n<item><name>car</name>{BOX}</item></annotation>",
            "a.xml, line 2",
        ),
        ("a.xml", one_object(BOX + BOX), "line 2: <bndbox> in <object>"),
        ("a.xml", one_object(BOX + "<name>bus</name>"), "line 2: <name> in <object>"),
        ("a.xml", one_object(BOX + "<angle>30</angle>"), "line 2: angle is '30'"),
        ("a.xml", one_object(BOX).replace("car", "é").encode("cp1252"), "not UTF-8"),
        ("a.json", '{"shapes": [], "shapes": [{}]}', "given twice (1):\n  a.json: 'shapes'"),
        ("a.txt", "1 1 9 1 9 9 1 9 ship 0.93", "line 1: 'ship 0.93'"),
        ("a.txt", "1 1 9 1 9 9 1 9 ship 7 0", "line 1: 'ship 7 0'"),
        ("a.txt", "9,9,9,9,1,4,0,0\n9,9,9,9,0.7,4,-1,-1", "a.txt, line 2"),
        ("a.txt", "9,9,9,9,1,4,0,0\n#N/A,9,9,9,1,4,0,0", "line 2: '#N/A'"),
        ("a.txt", "(9,9),(20,20),1\n(9,9),(20,20),11", "line 2: 11"),
        ("a.csv", f"{HEADER},label,rotation\na.png,1,1,9,9,car,30", "line 2: rotation is '30'"),
        ("a.csv", f"{HEADER},label\na.png,1,5,1,9,9,car", "line 2: 7 values under 6"),
        ("a.csv", f"{HEADER},xmin\na.png,1,1,9,9,2", "line 1: 'xmin'"),
        ("a.csv", f"{HEADER},species\na.png,1,1,9,9,oak", "`class_field`"),
        ("boxes.csv", "picture,cx,cy\na.png,1,1", "boxes.csv is in no known format"),
        ("a.json", '{"regions": []}', "LabelMe, X-AnyLabeling, Label Studio"),
    ],
)
def test_what_is_not_understood_is_refused(read, name, text, message):
    assert message in refused(read, name, text)


@pytest.mark.parametrize(
    "text",
    [
        one_object(BOX)
        .replace("<object>", "<objects><object>")
        .replace("</object>", "</object></objects>"),
        one_object(BOX).replace("object>", "Object>"),
        one_object(BOX).replace("<annotation>", '<annotation xmlns="urn:x">'),
        one_object(BOX).replace("annotation>", "doc>"),
        f"<!--{'x' * 9000}-->" + one_object(BOX),
    ],
)
def test_objects_are_found_wherever_the_xml_holds_them(read, text):
    assert read("a.xml", text)[1].boxes.tolist() == [[8, 8, 30, 30]]


@pytest.mark.parametrize(
    "encoding, name", [("GBK", "飞机"), ("Shift_JIS", "船"), ("cp1251", "судно")]
)
def test_xml_in_its_declared_encoding(read, encoding, name):
    text = f'<?xml version="1.0" encoding="{encoding}"?>' + one_object(BOX).replace("car", name)
    assert read("a.xml", text.encode(encoding))[0] == [name]


@pytest.mark.parametrize("words, name", [("ship -1", "ship"), ("Boeing 737 0", "Boeing 737")])
def test_a_difficulty_is_no_part_of_a_class(read, words, name):
    assert read("a.txt", f"1,5 1 9 1 9 9 1,5 9 {words}")[0] == [name]


def test_arcgis_names_its_classes_in_its_statistics(read, sample, tmp_path):
    statistics = {"Classes": [{"ClassValue": 4, "ClassName": "Well pad"}]}
    sample.write(tmp_path / "esri_accumulated_stats.json", json.dumps(statistics))
    assert read("a.xml", one_object(BOX).replace("car", "4"))[0] == ["Well pad"]


@pytest.mark.parametrize(
    "keys", [{"ignore": 1}, {"attributes": {"ignore": True}}, {"iscrowd": "1"}]
)
def test_cocos_ways_to_ignore(read, keys):
    name, text = dialects.coco(shapes(0))
    content = json.loads(text)
    content["annotations"][1] |= keys
    assert read(name, content)[1].objects.ignored.tolist() == [False, True, False, False]


def test_coco_keys_that_would_change_the_boxes(read):
    name, text = dialects.coco(shapes(0))
    for keys in ({"bbox_mode": 0}, {"angle": 0.4}):
        content = json.loads(text)
        content["annotations"][1] |= keys
        assert "labels.json, annotation 2" in refused(read, name, content)
    content = json.loads(text)
    content["objects"] = [content["annotations"].pop()]
    assert "in 'objects'" in refused(read, name, content)
