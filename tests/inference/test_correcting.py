"""The loop of predicting, correcting the layer as a GIS would, and reading it as labels."""

import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from rasterio.transform import Affine

import mmrs
from mmrs.datasets import Record, coco_labels
from mmrs.datasets.reading import survey
from mmrs.datasets.reviewing import within_reviewed
from mmrs.geometry import Boxes, Objects
from mmrs.imagery import PAD_VALUE, read_image
from mmrs.inference import predict_files
from mmrs.layer.geopackage import transaction
from mmrs.loading.sources import TrainingViews, resized_view, without_ignored

pytestmark = pytest.mark.usefixtures("brief_ending")
GRID = Affine(0.5, 0, 500_000, 0, -0.5, 5_700_000)
FIRST, SECOND, THIRD = [8, 16, 24, 24], [112, 96, 136, 128], [360, 272, 376, 296]
DRAWN, OLD = [40, 200, 60, 220], [300, 20, 320, 40]


def on_map(x1, y1, x2, y2):
    return shapely.box(*GRID @ (x1, y2), *GRID @ (x2, y1))


def write_layer(path, boxes, **fields):
    shapes = shapely.to_wkb([on_map(*box) for box in boxes])
    columns = [np.array([value] * len(boxes), object) for value in fields.values()]
    options = {"crs": "EPSG:32631", "geometry_type": "Polygon", "append": path.exists()}
    pyogrio.raw.write(path, shapes, columns, list(fields), layer="detections", **options)


def correct(path, delete=(), draw=()):
    """Delete the boxes that start at these x, and draw cars."""
    if path.suffix == ".gpkg":
        with closing(sqlite3.connect(path)) as file, file:
            file.executemany("DELETE FROM detections WHERE x1 = ?", [[x] for x in delete])
        if draw:
            write_layer(path, draw, **{"class": "car"})
        return
    content = json.loads(path.read_text())
    content["features"] = [f for f in content["features"] if f["properties"]["x1"] not in delete]
    for box in draw:
        geometry = rasterio.warp.transform_geom("EPSG:32631", "EPSG:4326", on_map(*box))
        content["features"].append({"geometry": geometry, "properties": {"class": "car"}})
    path.write_text(json.dumps(content))


def tick(path, where="1"):
    """Tick whole sites, as in a GIS. Without areas of interest, `count` adds their outlines."""
    if path.suffix == ".geojson":
        outlines = path.with_suffix(".reviewed.geojson")
        outlines.write_text(outlines.read_text().replace('"checked": false', '"checked": true'))
        return
    mmrs.count(path)
    with transaction(path, writes=True) as file:
        file.execute(f"UPDATE reviewed SET checked = 1 WHERE {where}")


def read(*paths, **options):
    data, problems, *_ = survey(paths, **options)
    assert problems == []
    return {record.path.name: record for own in data.splits.values() for record in own}


def boxes_of(record):
    return sorted(record.boxes.round(1).tolist())


def is_hidden(record, x, y):
    view = resized_view(record, max(record.width, record.height))
    return (without_ignored(view, read_image(record.path))[y, x] == PAD_VALUE).all()


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson"])
def test_a_site_is_learned_once_it_is_ticked(
    make_detector, write_scene, write_areas, tmp_path, suffix
):
    scene, area = (
        write_scene("in/a.tif"),
        write_areas({"west": on_map(-50, -50, 200, 900)}, "in/sites.geojson"),
    )
    out = predict_files(make_detector(aoi=area), [scene], scene.with_name(f"found{suffix}")).out
    correct(out, delete=[8], draw=[DRAWN, OLD])
    assert "No ground is checked" in survey(scene.parent).problems[0].cause
    tick(out)
    record = read(scene.parent)["a.tif"]
    assert boxes_of(record) == [DRAWN, SECOND]
    assert [is_hidden(record, x, 280) for x in (5, 195, 205, 370)] == [False, False, True, True]


@pytest.mark.parametrize("older", ["vector", "yolo", "coco", "yolo elsewhere"])
@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ({}, [FIRST, OLD]),
        ({"delete": [8]}, [SECOND, OLD]),
        ({"delete": [8, 112]}, [OLD]),
        ({"draw": [DRAWN]}, [FIRST, DRAWN, SECOND, OLD]),
    ],
)
@pytest.mark.slow
def test_corrections_win_on_their_own_ground(
    make_detector, write_scene, write_areas, tmp_path, older, edit, expected
):
    scene, area = write_scene("in/a.tif"), write_areas({"west": on_map(0, 0, 200, 304)})
    folder = tmp_path / "old" if "elsewhere" in older else scene.parent
    old = Boxes([FIRST, OLD])
    if older == "vector":
        write_layer(folder / "labels.gpkg", old.values, **{"class": "car"})
    elif older == "coco":
        record = Record(scene, "a.tif", 7, 400, 304, Objects.of(old))
        (folder / "labels.json").write_text(json.dumps(coco_labels([record], ["car"])))
    else:
        folder.mkdir(exist_ok=True)
        (folder / "a.tif").write_bytes(scene.read_bytes())
        rows = np.hstack([old.centres, old.sides]) / [400, 304, 400, 304]
        (folder / "a.txt").write_text("\n".join("0 {} {} {} {}".format(*row) for row in rows))
        (folder / "classes.txt").write_text("car")
    out = predict_files(make_detector(aoi=area), [scene], scene.with_name("f.gpkg")).out
    correct(out, **edit)
    if edit:
        tick(out)
    data, problems, *_ = survey([folder, scene.parent], reviewed="all")
    (record,) = (record for own in data.splits.values() for record in own)
    assert not problems and boxes_of(record) == expected and not is_hidden(record, 370, 280)


@pytest.mark.parametrize("edit", ["draw", "move"])
def test_an_export_that_seems_corrected_replaces_labels_only_once_confirmed(
    make_detector, write_scene, tmp_path, edit
):
    scene = write_scene()
    write_layer(tmp_path / "labels.gpkg", [FIRST, THIRD], **{"class": "car"})
    out = predict_files(make_detector(), [scene], tmp_path / "found.geojson").out
    assert len(read(tmp_path)["scene.tif"].boxes) == 2
    if edit == "draw":
        correct(out, draw=[DRAWN])
    else:
        content = json.loads(out.read_text())
        content["features"][0]["geometry"]["coordinates"][0][2][0] += 1e-4
        out.write_text(json.dumps(content))
    assert "seem corrected" in survey(tmp_path).problems[0].cause
    assert len(read(tmp_path, reviewed="all")["scene.tif"].boxes) == 3 + (edit == "draw")


@pytest.mark.parametrize("labels", ["vector", "yolo"])
def test_edits_with_no_tick_are_named_and_not_used(make_detector, write_scene, tmp_path, labels):
    scene = write_scene()
    if labels == "vector":
        write_layer(tmp_path / "labels.gpkg", [FIRST, THIRD], **{"class": "car"})
    else:
        (tmp_path / "scene.txt").write_text("0 0.1 0.1 0.1 0.1\n0 0.9 0.9 0.1 0.1")
        (tmp_path / "classes.txt").write_text("car")
    correct(predict_files(make_detector(), [scene], tmp_path / "found.gpkg").out, draw=[DRAWN])
    data, problems, *_ = survey(tmp_path)
    assert not problems and [len(record.boxes) for record in data.all_records] == [2]
    assert any("not used: 1 object drawn" in note for note in data.notes)


def test_two_corrections_of_one_ground_are_a_question(make_detector, write_scene, tmp_path):
    one = predict_files(make_detector(), [write_scene()], tmp_path / "one.gpkg").out
    two = shutil.copy(one, tmp_path / "two.gpkg")
    for layer, x in ((one, 112), (two, 8)):
        correct(layer, delete=[x])
        tick(layer)
    assert "corrected in two layers" in survey(tmp_path)[1][0].cause


def test_an_object_that_two_neighbours_show_is_background_in_neither(
    make_detector, write_scene, pixels, tmp_path
):
    write_scene("w.tif", values=pixels[:, :145])
    write_scene("e.tif", transform=GRID @ Affine.translation(104, 0), values=pixels[:, 104:])
    assert predict_files(make_detector(), [tmp_path], tmp_path / "found.gpkg").detections == 3
    records = read(tmp_path, roles={"val": "train"}, reviewed="all")
    # The ground that they share is the first one's, and is ignored in the other.
    assert boxes_of(records["e.tif"]) == Boxes([SECOND, THIRD]).moved(-104, 0).values.tolist()
    assert boxes_of(records["w.tif"]) == [FIRST] and is_hidden(records["w.tif"], 120, 110)


def test_a_box_drawn_on_one_date_labels_only_that(make_detector, write_scene, pixels, tmp_path):
    scenes = [
        write_scene(f"{month}.tif", values=values, tags={"ACQUISITION_DATE": f"2024-{month}-01"})
        for month, values in (("01", pixels), ("06", np.maximum(pixels, 90)))
    ]
    first = predict_files(make_detector(), scenes[:1], tmp_path / "f.gpkg").out
    correct(first, draw=[DRAWN])
    tick(first)
    assert {name: len(r.boxes) for name, r in read(tmp_path).items()} == {"01.tif": 4}

    first.unlink()
    out = predict_files(make_detector(), scenes, tmp_path / "g.gpkg").out
    correct(out, draw=[DRAWN])
    tick(out)
    with pytest.raises(mmrs.UserError, match="fill in their field 'visit'"):
        survey(tmp_path)
    with transaction(out, writes=True) as file:
        file.execute("UPDATE detections SET visit = 2 WHERE visit IS NULL")
    assert {name: len(r.boxes) for name, r in read(tmp_path).items()} == {"01.tif": 3, "06.tif": 4}


def test_a_part_labelled_raster_is_a_question(write_scene, tmp_path):
    write_scene()
    write_layer(tmp_path / "labels.gpkg", [FIRST, [150, 280, 166, 296]], **{"class": "car"})
    assert "--reviewed" in survey(tmp_path)[1][0].cause
    assert not is_hidden(read(tmp_path, reviewed="all")["scene.tif"], 370, 280)
    record = read(tmp_path, reviewed="labels")["scene.tif"]
    assert is_hidden(record, 370, 280) and not is_hidden(record, 100, 200)
    write_layer(tmp_path / "done.gpkg", [[0, 0, 300, 304]], Reviewed="yes")
    record = read(tmp_path)["scene.tif"]
    assert (
        is_hidden(record, 310, 280) and not is_hidden(record, 290, 280) and len(record.boxes) == 2
    )


def test_a_plain_images_layer_of_format_1_reads_the_same(make_detector, pixels, boxes, tmp_path):
    Image.fromarray(pixels).save(tmp_path / "a.png")
    out = predict_files(make_detector(), [tmp_path / "a.png"], tmp_path / "f.gpkg", False).out
    assert boxes_of(read(tmp_path, reviewed="all")["a.png"]) == boxes.tolist()
    meta, _, _, columns = pyogrio.raw.read(out, layer=0)
    out.unlink()
    with pytest.warns(UserWarning, match="crs"):
        shapes = shapely.to_wkb(shapely.box(*np.array(columns[-4:])))  # y ran down
        pyogrio.raw.write(out, shapes, columns, meta["fields"], geometry_type="Polygon")
    assert boxes_of(read(tmp_path)["a.png"]) == boxes.tolist()


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.slow
def test_pycocotools_counts_false_alarms_only_on_reviewed_ground(seed, tmp_path):
    rng = np.random.default_rng(seed)
    discs = shapely.buffer(shapely.points(rng.uniform(0, 900, (3, 2))), rng.uniform(60, 250, 3))
    ground = shapely.union_all([*discs, shapely.box(*rng.uniform(0, 300, 2), 400, 500)])
    whole = Record(tmp_path, "a", 1, 1000, 800, Objects.of())
    labels = COCO()
    labels.dataset = coco_labels([within_reviewed(whole, ground)], ["car", "bus"])
    labels.createIndex()
    corners = rng.uniform(0, 770, (100, 2))
    results = [
        {"image_id": 1, "category_id": 1 + n % 2, "bbox": [*xy, 30, 30], "score": 0.5}
        for n, xy in enumerate(corners.tolist())
    ]
    oracle = COCOeval(labels, labels.loadRes(results), "bbox")
    oracle.evaluate()
    cells = [cell for cell in oracle.evalImgs if cell["aRng"] == oracle.params.areaRng[0]]
    excused = {
        n: i for cell in cells for n, i in zip(cell["dtIds"], cell["dtIgnore"][0], strict=True)
    }
    is_excused = np.array([excused[n] for n in range(1, 101)])
    shapes = shapely.box(*corners.T, *(corners + 30).T)
    assert is_excused[shapely.disjoint(ground, shapes)].all()
    assert (
        not is_excused[shapely.contains(ground.buffer(-8), shapes)].any() and not is_excused.all()
    )


def test_crops_of_unreviewed_ground_are_not_drawn_as_background(write_scene, tmp_path):
    write_scene()
    write_layer(tmp_path / "labels.gpkg", [FIRST], **{"class": "car"})
    write_layer(tmp_path / "done.gpkg", [[0, 0, 100, 304]], reviewed="yes")
    views = TrainingViews(survey(tmp_path)[0], 64, [(1.0, 1.0)])
    assert views.empty and max(view.window[0] for view in views.empty) < 100


@pytest.mark.parametrize("labelled", [1, 0])
@pytest.mark.parametrize("names", ["abcd", "dabc", "cdab", "bcda"])
@pytest.mark.slow
def test_corrections_are_trained_on_if_other_images_can_validate(
    make_detector, write_scene, tmp_path, names, labelled
):
    scenes = [write_scene(f"in/{name}.tif") for name in names]
    for number, scene in enumerate(scenes):
        with rasterio.open(scene, "r+") as file:
            file.transform = Affine.translation(5000 * number, 0) @ GRID
            noise = np.random.default_rng(number).integers(1, 60, (3, 19, 25), np.uint8)
            file.write(np.maximum(file.read(), noise.repeat(16, 1).repeat(16, 2)))
    if labelled:
        write_layer(tmp_path / "in/labels.gpkg", [FIRST, THIRD], **{"class": "car"})
    out = predict_files(make_detector(), scenes[labelled:], tmp_path / "in/found.gpkg").out
    correct(out, delete=[8])
    tick(out)
    data, problems, *_ = survey(tmp_path / "in")
    (held,) = data.splits["val"]
    assert not problems and len(data.splits["train"]) == 3
    assert held.path == scenes[0] or not labelled
