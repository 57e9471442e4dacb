"""FAIR1M, SODA-A, VEDAI, KITTI, YOLO with an angle, points and archives, on generated files."""

import json
import math
import shutil
import zipfile
from contextlib import suppress

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import settings as tries
from hypothesis import strategies as st
from PIL import Image
from shapely import affinity

from mmrs import UserError, read_dataset
from mmrs.datasets import limits
from mmrs.datasets.reading import survey


def corners(x, y, width, height, degrees):
    box = shapely.box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return shapely.get_coordinates(affinity.rotate(box, degrees))[:4]


def fair1m(*box):
    points = "".join(f"<point>{x},{y}</point>" for x, y in corners(*box)[[0, 1, 2, 3, 0]])
    own = f"<possibleresult><name>boat</name></possibleresult><points>{points}</points>"
    return "a.xml", f"<annotation><objects><object>{own}</object></objects></annotation>"


def soda(*box):
    objects = [{"poly": corners(*box).ravel().tolist(), "category_id": n} for n in (4, 9)]
    categories = [{"id": 4, "name": "boat"}, {"id": 9, "name": "ignore"}]
    return "a.json", json.dumps({"images": {}, "annotations": objects, "categories": categories})


def vedai(*box):
    return "a.txt", " ".join(map(str, [*box[:2], 0.1, 23, 1, 0, *corners(*box).T.ravel()]))


def kitti(x, y, width, height, degrees):
    box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    return "a.txt", " ".join(map(str, ["boat", 0.0, 0, 0, *box, *[0] * 7]))


def yolo(unit):
    return lambda x, y, w, h, degrees: (
        "a.txt",
        f"0 {x / 200} {y / 100} {w / 200} {h / 100} {unit(degrees)}",
    )


WRITERS = {"fair1m": fair1m, "soda": soda, "vedai": vedai, "kitti": kitti}
WRITERS |= {"radians": yolo(math.radians), "degrees": yolo(float)}


def dataset(folder, name, text, image="a.png"):
    folder.mkdir(exist_ok=True)
    Image.new("RGB", (200, 100)).save(folder / image)
    (folder / name).write_text(text)
    return folder


def only_record(folder, **options):
    data, problems, *_ = survey(folder, **options)
    assert not problems
    return data.classes, data.splits["train"][0]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("format", WRITERS)
def test_corners_are_shapelys(tmp_path, format, seed):
    box = (
        np.random.default_rng(seed).uniform([60, 40, 30, 8, -170], [140, 60, 60, 20, -10]).tolist()
    )
    box[4] *= format != "kitti"
    dataset(tmp_path, *WRITERS[format](*box), "a_co.png" if format == "vedai" else "a.png")
    if format == "vedai":
        (tmp_path / "a_co.png").rename(tmp_path / "01_co.png")
        (tmp_path / "a.txt").rename(tmp_path / "01.txt")
        Image.new("L", (200, 100)).save(tmp_path / "01_ir.png")
    classes, record = only_record(tmp_path)
    found = record.objects.boxes.corners if record.corners is None else record.corners
    assert shapely.hausdorff_distance(*shapely.polygons([found[0], corners(*box)])) < 1e-6
    assert classes == (("0",) if format in ("radians", "degrees") else ("boat",))
    assert len(record.boxes) == 1


@pytest.mark.parametrize("format", WRITERS)
@pytest.mark.slow
def test_damage_gives_labels_or_a_problem(tmp_path, format):
    name, sound = WRITERS[format](100, 50, 40, 10, -30)

    @tries(max_examples=50)
    @given(st.integers(0, len(sound)), st.integers(0, 9), st.text('09-.,e <>/"[]{}\n', max_size=4))
    def check(start, lost, noise):
        dataset(tmp_path, name, sound[:start] + noise + sound[start + lost :])
        with suppress(UserError):
            assert np.isfinite(read_dataset(tmp_path).splits["train"][0].boxes).all()

    check()


@pytest.mark.parametrize("sixth", ["0.87", "0.8731", "17", "0"])
def test_a_score_or_an_id_is_never_taken_for_an_angle(tmp_path, sixth):
    dataset(tmp_path, "a.txt", f"0 .5 .5 .2 .1 {sixth}")
    with pytest.raises(UserError, match=r"a score, a track id or an angle.*yolo-degrees"):
        read_dataset(tmp_path)
    turned = only_record(tmp_path, format="yolo-degrees")[1].boxes[0]
    assert turned[:2] == pytest.approx(corners(100, 50, 40, 10, float(sixth)).min(0))


def test_labels_that_have_no_images_name_say_so(tmp_path):
    with pytest.raises(UserError, match="no image is called '00'"):
        read_dataset(dataset(tmp_path, "00.txt", "0 .5 .5 .2 .1", "00_co.png"))


def test_label_studios_renamed_uploads_and_relations(tmp_path):
    value = {"x": 10, "y": 20, "width": 10, "height": 30, "rectanglelabels": ["car"]}
    size = {"original_width": 200, "original_height": 100}
    relation = {"type": "relation", "from_id": "a", "to_id": "b", "labels": []}
    task = {"data": {"image": "/data/upload/1/0123abcd-Site_A_0.png"}}
    task["annotations"] = [{"result": [{"id": "a", "value": value, **size}, relation]}]
    dataset(tmp_path, "export.json", json.dumps([task]), "Site A (0).png")
    assert only_record(tmp_path)[1].boxes.tolist() == [[20, 20, 40, 50]]


@pytest.mark.parametrize("delimiter", ",;\t")
def test_label_studios_csv_as_a_spreadsheet_saves_it(tmp_path, delimiter):
    box = {"x": 10, "y": 20, "width": 10, "height": 30, "rectanglelabels": ["car"]}
    cell = json.dumps([box | {"original_width": 200, "original_height": 100}]).replace('"', '""')
    rows = ["Annotation_id", "annotator ", "image", "label"], ["1", "1", "a.png", f'" {cell} "']
    dataset(tmp_path, "export.csv", "\n".join(map(delimiter.join, rows)))
    assert only_record(tmp_path)[1].boxes.tolist() == [[20, 20, 40, 50]]


def test_xviews_own_slips_are_passed_over(tmp_path):
    rows = [("a.png", 18), ("a.png", 75), ("1395.tif", 18)]
    properties = [{"image_id": i, "type_id": n, "bounds_imcoords": f"1,1,9,{n}"} for i, n in rows]
    dataset(
        tmp_path, "x.geojson", json.dumps({"features": [{"properties": p} for p in properties]})
    )
    classes, record = only_record(tmp_path)
    assert (classes, record.boxes.tolist()) == (("18",), [[1, 1, 9, 18]])


def test_a_name_that_fits_two_images_takes_the_one_of_the_stated_size(tmp_path):
    dataset(tmp_path / "fine", "notes.md", "")
    (tmp_path / "coarse").mkdir()
    Image.new("RGB", (100, 50)).save(tmp_path / "coarse/a.png")
    (tmp_path / "a.csv").write_text(
        "filename,width,height,xmin,ymin,xmax,ymax\na.png,100,50,1,1,9,9"
    )
    assert only_record(tmp_path)[1].name == "coarse/a.png"


def test_voc_is_preferred_to_the_same_labels_with_no_names(tmp_path):
    dataset(dataset(tmp_path, "a.txt", "0 .5 .5 .2 .1"), *fair1m(100, 50, 40, 10, 0))
    assert only_record(tmp_path)[0] == ("boat",)


POINTS = {
    "a.csv": "image,x,y,class\na.png,30,40,tree",
    "b.csv": "image,geometry,class\na.png,POINT (30 40),tree",
    "a.json": json.dumps(
        {"shapes": [{"label": "tree", "shape_type": "point", "points": [[30, 40]]}]}
    ),
    "b.xml": '<annotations><image name="a.png"><points label="tree" points="30,40"/></image>'
    "</annotations>",
}


@pytest.mark.parametrize("name", POINTS)
def test_points_get_their_size_on_the_ground(tmp_path, name):
    dataset(tmp_path, name, POINTS[name])
    for options, missing in (({}, "point-size"), ({"point_size": 4}, "image-gsd")):
        assert missing in survey(tmp_path, **options)[1][0].cause
    record = only_record(tmp_path, point_size=4, image_gsd=0.5)[1]
    assert record.point_size == 4 and record.boxes.tolist() == [[26, 36, 34, 44]]


@pytest.mark.parametrize(
    ("name", "scenes"),
    [("img_{a}_{b}000", 10), ("20181226_02334{a}_1042_3B_Visual_{b}", 10), ("img_{a}_{b}", None)],
)
def test_a_sites_images_stay_on_one_side(tmp_path, name, scenes):
    rng = np.random.default_rng(0)
    for a, b in np.ndindex(10, 3):
        stem, is_blank = name.format(a=a, b=b + 1), b == 2
        pixels = np.random.default_rng(0 if is_blank else rng).integers(
            0, 255, (32, 32, 3), np.uint8
        )
        Image.fromarray(pixels).save(tmp_path / f"{stem}.png")
        (tmp_path / f"{stem}.txt").write_text("" if is_blank else "0 .5 .5 .2 .2")
    assert (f"({scenes} scenes)" if scenes else "too few scenes") in str(
        read_dataset(tmp_path).notes
    )


def test_an_archive_reads_as_its_folder_does(scenes, tmp_path):
    archive = shutil.make_archive(str(tmp_path / "export"), "zip", scenes)
    prints = {read_dataset(each).fingerprint() for each in (scenes, archive, tmp_path)}
    assert len(prints) == 1 and [path.name for path in tmp_path.iterdir()] == ["export.zip"]


@pytest.mark.parametrize(
    ("entry", "content", "message"),
    [
        ("../b.txt", "", "leads out"),
        ("/b.txt", "", "leads out"),
        ("a\\..\\..\\b.txt", "", "leads out"),
        ("zeros.bin", "0" * 10**6, "200 times"),
        ("data.yaml", "train: {scenes}/images/train\nnames: [a]", "outside itself"),
    ],
    ids=range(5),
)
def test_an_archive_stays_within_itself(scenes, tmp_path, monkeypatch, entry, content, message):
    monkeypatch.setattr(limits, "IMAGE_LABEL_BYTES", 10**4)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.png", "")
        archive.writestr(entry, content.format(scenes=scenes))
    with pytest.raises(UserError, match=message):
        read_dataset(tmp_path / "a.zip")
