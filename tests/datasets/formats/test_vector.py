import json
import re
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from mmrs.datasets import read_dataset
from mmrs.datasets.reading import survey
from mmrs.geometry import Georeference, Objects
from mmrs.imagery import read_image
from mmrs.inference.outputs.writers import write_predictions
from mmrs.inference.prediction import Prediction

rasterio = pytest.importorskip("rasterio")
pyogrio = pytest.importorskip("pyogrio")
shapely = pytest.importorskip("shapely")
from rasterio import warp  # noqa: E402
from rasterio.transform import Affine, xy  # noqa: E402

UTM = "EPSG:32633"
BOXES = [[5, 6, 20, 18], [40.5, 30.25, 70, 60]]


def north_up(column=0, row=0):
    return Affine(0.3, 0, 500_000 + 0.3 * column, 0, -0.3, 4_600_000 - 0.3 * row)


def write_raster(path, transform, crs=UTM, size=(80, 64)):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(list(path.name.encode())).integers(0, 255, (3, *size[::-1]))
    profile = dict(width=size[0], height=size[1], count=3, dtype="uint8", driver="GTiff")
    with rasterio.open(path, "w", crs=crs, transform=transform, **profile) as raster:
        raster.write(pixels.astype("uint8"))


def on_map(boxes, transform, crs=UTM):
    """Pixel boxes as polygons, by GDAL's own transforms."""
    shapes = []
    for x1, y1, x2, y2 in boxes:
        xs, ys = xy(transform, [y1, y1, y2, y2], [x1, x2, x2, x1], offset="ul")
        shapes.append(shapely.Polygon(zip(*warp.transform(UTM, crs, xs, ys), strict=True)))
    return shapes


def write_layer(path, shapes, crs=UTM, layer=None, **fields):
    path.parent.mkdir(parents=True, exist_ok=True)
    columns = [np.array(v, object if isinstance(v[0], str) else None) for v in fields.values()]
    kind = "Polygon" if path.suffix == ".shp" else "Unknown"
    wkb = shapely.to_wkb(np.array(shapes, object))
    pyogrio.raw.write(path, wkb, columns, list(fields), crs=crs, layer=layer, geometry_type=kind)


def objects(root, **options):
    data, problems, *_ = survey(root, **options)
    assert problems == []
    return {
        r.name: ([data.classes[label] for label in r.labels], r.boxes.round(2).tolist())
        for records in data.splits.values()
        for r in records
    }


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".shp"])
@pytest.mark.parametrize("crs", [UTM, "EPSG:4326", "EPSG:3857", "EPSG:3035"])
def test_any_crs_on_a_rotated_raster(tmp_path, suffix, crs):
    root = tmp_path / "σκηνή 1!"
    transform = Affine(0.26, -0.15, 500_000, -0.15, -0.26, 4_600_000)
    write_raster(root / "scene.tif", transform)
    write_layer(tmp_path / f"x{suffix}", on_map(BOXES, transform, crs), crs, Class=["船", "car"])
    for file in tmp_path.glob("x.*"):
        file.rename(root / file.name)
    assert objects(root) == {"scene.tif": (["船", "car"], BOXES)}


def test_one_layer_over_several_rasters(tmp_path):
    for name, column in (("west", 0), ("empty", 80), ("mid", 160), ("east", 240), ("far", 9000)):
        write_raster(tmp_path / f"{name}.tif", north_up(column))
    boxes = [[5, 6, 20, 18], [230, 10, 250, 30], [500, 5, 510, 15]]
    write_layer(tmp_path / "cars.gpkg", on_map(boxes, north_up(), "EPSG:4326"), "EPSG:4326")
    assert objects(tmp_path) == {
        "west.tif": (["cars"], [[5, 6, 20, 18]]),
        "empty.tif": ([], []),
        "mid.tif": (["cars"], [[70, 10, 80, 30]]),
        "east.tif": (["cars"], [[0, 10, 10, 30]]),
    }
    notes = "\n".join(read_dataset(tmp_path).notes)
    assert "lying on no raster: 1 (cars.gpkg, feature 3)" in notes
    assert "do not reach them: 1 (far.tif)" in notes
    assert "clipped to their image: 2" in notes


def test_two_dates_keep_their_own_labels_and_share_a_split(tmp_path):
    for index, name in enumerate(["may", "june"]):
        write_raster(tmp_path / f"{name}.tif", north_up())
        write_layer(tmp_path / f"{name}_labels.geojson", on_map([BOXES[index]], north_up()))
    write_raster(tmp_path / "town.tif", north_up(5000))
    write_layer(tmp_path / "town.geojson", on_map(BOXES, north_up(5000)))
    found = objects(tmp_path)
    assert (found["may.tif"], found["june.tif"]) == (
        (["object"], BOXES[:1]),
        (["object"], BOXES[1:]),
    )
    assert [record.name for record in read_dataset(tmp_path).splits["val"]] == ["town.tif"]


def test_a_layer_per_class_beside_an_outline_and_a_copy(tmp_path):
    write_raster(tmp_path / "scene.tif", north_up())
    for layer, box in (("boat", BOXES[0]), ("car", BOXES[1]), ("aoi", [0, 0, 80, 64])):
        write_layer(tmp_path / "work.gpkg", on_map([box], north_up()), layer=layer)
    write_layer(tmp_path / "car.geojson", on_map(BOXES[1:], north_up(), "EPSG:4326"), "EPSG:4326")
    assert objects(tmp_path) == {"scene.tif": (["boat", "car"], BOXES)}


def test_an_unclear_class_field_is_asked_for(tmp_path, refusal):
    write_raster(tmp_path / "scene.tif", north_up())
    shapes = on_map([*BOXES, [1, 1, 4, 4]], north_up())
    write_layer(tmp_path / "fleet.gpkg", shapes, mapper=["A", "B", "A"], code=[3.0, 3.0, 12.0])
    assert "`class_field`" in refusal(tmp_path)
    assert "not among ['mapper', 'code']" in refusal(tmp_path, class_field="kind")
    assert objects(tmp_path, class_field="code")["scene.tif"][0] == ["3", "3", "12"]
    assert objects(tmp_path, class_field="none")["scene.tif"][0] == ["fleet"] * 3


def test_bad_features_are_named(tmp_path, refusal):
    write_raster(tmp_path / "scene.tif", north_up())
    shapes = on_map(BOXES, north_up())
    write_layer(tmp_path / "x.gpkg", [*shapes, shapes[0].centroid], label=["car", None, "car"])
    message = refusal(tmp_path)
    assert "no usable name (1):\n  x.gpkg, feature 2" in message
    assert "`point_size` (1):\n  x.gpkg, feature 3" in message


def test_a_wrong_crs_is_refused_and_a_missing_one_is_the_rasters(tmp_path, refusal):
    write_raster(tmp_path / "scene.tif", north_up())
    write_layer(tmp_path / "car.shp", on_map(BOXES, north_up()), "EPSG:32634")
    assert "check the layer's CRS" in refusal(tmp_path)
    (tmp_path / "car.prj").unlink()
    assert objects(tmp_path)["scene.tif"][1] == BOXES


def test_files_that_would_make_gdal_open_something_else_are_refused(tmp_path, refusal):
    write_raster(tmp_path / "scene.tif", north_up())
    (tmp_path / "a.gpkg").write_text("<OGRVRTDataSource></OGRVRTDataSource>")
    link = {"type": "link", "properties": {"href": "scene.prj"}}
    (tmp_path / "b.geojson").write_text(json.dumps({"features": [], "crs": link}))
    message = refusal(tmp_path)
    assert "not that of a .gpkg file" in message
    assert "not a known EPSG code" in message


def predict(path, *found):
    predictions = [
        Prediction(
            Objects.of(boxes, np.arange(len(boxes)), 0.9),
            ("boat", "car"),
            f"/elsewhere/{name}",
            Georeference(80, 64, transform, transform and rasterio.CRS.from_string(UTM)),
        )
        for name, transform, boxes in found
    ]
    write_predictions(predictions, path)


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".json"])
def test_our_own_predictions_as_labels(tmp_path, suffix):
    for name in ("may.tif", "june.tif"):
        write_raster(tmp_path / name, north_up())
    found = [("may.tif", north_up(), BOXES), ("june.tif", north_up(), BOXES[1:])]
    predict(tmp_path / f"found{suffix}", *found)
    assert objects(tmp_path) == {
        "may.tif": (["boat", "car"], BOXES),
        "june.tif": (["boat"], BOXES[1:]),
    }

    # Saved beside real labels, they are not labels.
    for name in ("may", "june"):
        write_layer(tmp_path / f"{name}.gpkg", on_map(BOXES[:1], north_up()), label=["ship"])
    assert list(objects(tmp_path).values()) == [(["ship"], BOXES[:1])] * 2


def test_predictions_on_plain_images_are_in_pixels(sample, tmp_path):
    sample.image(tmp_path / "a.png")
    predict(tmp_path / "found.gpkg", ("a.png", None, BOXES[:1]), ("gone.png", None, BOXES))
    assert objects(tmp_path, skip_missing=True) == {"a.png": (["boat"], BOXES[:1])}


def test_geojson_may_be_a_bare_geometry(tmp_path):
    write_raster(tmp_path / "scene.tif", north_up())
    (shape,) = on_map(BOXES[:1], north_up(), "EPSG:4326")
    (tmp_path / "car.geojson").write_text(shapely.to_geojson(shape))
    assert objects(tmp_path) == {"scene.tif": (["car"], BOXES[:1])}


@pytest.mark.parametrize("name", ["drone.tif", "pan1.tif", "road_mask_input.tif"])
def test_real_scenes(shared_data, tmp_path, name):
    (tmp_path / name).symlink_to(shared_data / "scenes/geotiff" / name)
    with rasterio.open(tmp_path / name) as scene:
        boxes = [[x, 20, x + 6, 30] for x in range(10, scene.width - 10, scene.width // 20)]
        corners = (scene.xy([y1, y2], [x1, x2], offset="ul") for x1, y1, x2, y2 in boxes)
        shapes = [shapely.box(xs[0], ys[1], xs[1], ys[0]) for xs, ys in corners]
        write_layer(tmp_path / "car.gpkg", shapes, scene.crs.to_wkt())
    assert objects(tmp_path, reviewed="all")[name][1] == boxes
    (val,) = read_dataset(tmp_path, reviewed="all").records("val")
    assert read_image(val.path).shape == (val.height, val.width, 3)


def test_a_plain_image_labelled_in_a_gis(sample, tmp_path, refusal):
    sample.image(tmp_path / "a.png")
    shapes = [shapely.box(x1, -y2, x2, -y1) for x1, y1, x2, y2 in BOXES]
    write_layer(tmp_path / "car.shp", shapes)
    assert "not georeferenced" in refusal(tmp_path)
    (tmp_path / "car.prj").unlink()
    assert objects(tmp_path) == {"a.png": (["car", "car"], BOXES)}


def test_a_geopackage_that_is_being_edited_is_read_and_left_alone(tmp_path):
    write_raster(tmp_path / "scene.tif", north_up())
    write_layer(tmp_path / "car.gpkg", on_map(BOXES, north_up()))
    with closing(sqlite3.connect(tmp_path / "car.gpkg")) as editor:
        editor.executescript("PRAGMA journal_mode=WAL; DELETE FROM car WHERE fid = 2;")
        before = {file: file.stat().st_mtime_ns for file in tmp_path.iterdir()}
        assert objects(tmp_path)["scene.tif"][1] == BOXES[:1]
        assert {file: file.stat().st_mtime_ns for file in tmp_path.iterdir()} == before


def test_overlapping_rasters_are_cut_along_one_line_on_the_ground(tmp_path):
    for name, column in (("left", 0), ("right", 200)):
        write_raster(tmp_path / f"{name}.tif", north_up(column), size=(400, 64))
    boxes = [[x, 10, x + 10, 20] for x in range(5, 600, 20)]
    write_layer(tmp_path / "car.gpkg", on_map(boxes, north_up()))
    data = read_dataset(tmp_path, reviewed="all")

    def ground(role):
        starts = set()
        for record in data.records(role):
            window = re.search(r"@(\d+)", record.name)
            offset = 200 * record.name.startswith("right") + (int(window[1]) if window else 0)
            starts |= set((record.boxes[:, 0] + offset).round().tolist())
        return starts

    assert max(ground("train")) < min(ground("val"))
    assert ground("train") | ground("val") == {box[0] for box in boxes}


@pytest.mark.parametrize(
    "names", [("cars_2023", "ships_2023"), ("737", "747"), ("boundary", "roi")]
)
def test_layers_are_classes_whatever_their_names(tmp_path, names):
    write_raster(tmp_path / "scene.tif", north_up())
    for name, box in zip(names, BOXES, strict=True):
        write_layer(tmp_path / "scene.gpkg", on_map([box], north_up()), layer=name)
    assert objects(tmp_path) == {"scene.tif": (list(names), BOXES)}


def test_numbered_layers_of_different_rasters_are_one_class(tmp_path):
    for number, name in enumerate("ab"):
        write_raster(tmp_path / f"{name}.tif", north_up(900 * number))
        write_layer(tmp_path / f"sheet{number}.gpkg", on_map(BOXES[:1], north_up(900 * number)))
    assert list(objects(tmp_path).values()) == [(["object"], BOXES[:1])] * 2


def test_an_area_is_told_by_what_it_holds(tmp_path):
    write_raster(tmp_path / "scene.tif", north_up())
    write_layer(tmp_path / "car.gpkg", on_map(BOXES, north_up()))
    write_layer(tmp_path / "gebiet.gpkg", on_map([[1, 1, 75, 62]], north_up()))
    assert objects(tmp_path)["scene.tif"][0] == ["car"] * 2
    assert objects(tmp_path, layers=["gebiet"])["scene.tif"][0] == ["gebiet"]


def test_a_few_names_are_not_classes_and_flags_are_read(tmp_path):
    write_raster(tmp_path / "scene.tif", north_up())
    shapes = on_map([[x, 5, x + 8, 15] for x in range(0, 60, 12)], north_up())
    write_layer(
        tmp_path / "house.gpkg", shapes, name=["", "Mill", "", "", "Inn"], ignore=[0, 0, 1, 0, 0]
    )
    names, boxes = objects(tmp_path)["scene.tif"]
    assert (names, [box[0] for box in boxes]) == (["house"] * 4, [0, 12, 36, 48])


def test_labels_must_say_which_date_they_are_for(tmp_path, refusal):
    for name in ("may.tif", "june.tif"):
        write_raster(tmp_path / name, north_up())
    write_layer(tmp_path / "car.gpkg", on_map(BOXES, north_up()))
    assert "car.gpkg, feature 1: june.tif and may.tif" in refusal(tmp_path)
    assert [boxes for _, boxes in objects(tmp_path, all_dates=True).values()] == [BOXES] * 2

    (tmp_path / "car.gpkg").unlink()
    fields = {"source": ["survey"] * 2, "image_id": ["may.tif", "june"]}
    write_layer(tmp_path / "car.gpkg", on_map(BOXES, north_up()), **fields)
    assert objects(tmp_path) == {"may.tif": (["car"], BOXES[:1]), "june.tif": (["car"], BOXES[1:])}


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:32760"])
def test_our_own_geojson_across_the_antimeridian(tmp_path, crs):
    (x,), (y,) = warp.transform("EPSG:4326", crs, [180], [-16])
    step = 1e-5 if crs == "EPSG:4326" else 1
    transform = Affine(step, 0, x - 50 * step, 0, -step, y)
    write_raster(tmp_path / "scene.tif", transform, crs)
    boxes = [*BOXES, [72, 5, 78, 15]]
    grid = Georeference(80, 64, transform, rasterio.CRS.from_string(crs))
    write_predictions([Prediction(Objects.of(boxes), ("ship",), "x", grid)], tmp_path / "x.geojson")
    np.testing.assert_allclose(objects(tmp_path)["scene.tif"][1], boxes, atol=0.05)


def test_a_box_wholly_on_nodata_is_dropped(tmp_path):
    write_raster(tmp_path / "scene.tif", north_up())
    with rasterio.open(tmp_path / "scene.tif", "r+") as raster:
        raster.nodata = 0
        raster.write(np.zeros((3, 64, 65), np.uint8), window=((0, 64), (0, 65)))
    write_layer(tmp_path / "car.gpkg", on_map(BOXES, north_up()))
    assert objects(tmp_path)["scene.tif"][1] == BOXES[1:]
    assert "wholly on nodata: 1 (car.gpkg, feature 1)." in read_dataset(tmp_path).notes[-1]


@pytest.mark.parametrize("encoding", ["UTF-8", "GBK"])
def test_a_shapefile_without_its_code_page(tmp_path, refusal, encoding):
    write_raster(tmp_path / "scene.tif", north_up())
    shapes, names = shapely.to_wkb(on_map(BOXES, north_up())), [np.array(["飞机", "船舶"], object)]
    options = {"crs": UTM, "geometry_type": "Polygon", "encoding": encoding}
    pyogrio.raw.write(tmp_path / "x.shp", shapes, names, ["class"], **options)
    assert objects(tmp_path)["scene.tif"][0] == ["飞机", "船舶"]
    (tmp_path / "x.cpg").unlink()
    if encoding == "GBK":
        assert "in x.cpg" in refusal(tmp_path)
    else:
        assert objects(tmp_path)["scene.tif"][0] == ["飞机", "船舶"]


def test_a_rotated_polygon_keeps_its_corners_in_the_strips(tmp_path):
    write_raster(tmp_path / "scene.tif", north_up(), size=(400, 64))
    shapes = on_map([[x, 28, x + 20, 34] for x in range(10, 380, 38)], north_up())
    write_layer(tmp_path / "car.gpkg", [shapely.affinity.rotate(shape, 30) for shape in shapes])
    for (part,) in read_dataset(tmp_path).splits.values():
        np.testing.assert_allclose(shapely.area(shapely.polygons(part.corners)), 120, rtol=1e-4)
        np.testing.assert_allclose(part.corners.mean(1), part.objects.boxes.centres, atol=1e-3)
