import csv
import json
import sqlite3
from xml.etree import ElementTree

import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from pycocotools.coco import COCO
from rasterio.control import GroundControlPoint
from rasterio.transform import Affine, GCPTransformer
from rasterio.warp import transform as warp

from mmrs.errors import UserError
from mmrs.inference import write_predictions
from mmrs.plots.colours import class_colour

TURNED = Affine.translation(612_345.678, 9_876_543.21) @ Affine.rotation(31) @ Affine.scale(0.03)
PLACES = {
    "utm": ("EPSG:32631", Affine(0.5, 0, 500_000, 0, -0.5, 5_700_000), 0.5 / 0.9996),
    "turned": ("EPSG:32733", TURNED, 0.03),
    "degrees": ("EPSG:4326", Affine(1e-6, 0, -115.2, 0, -1e-6, 0.001), 0.111),
    "mercator at 60 N": ("EPSG:3857", Affine(1, 0, 1e6, 0, -1, 8_399_738), 0.501),
    "feet": ("EPSG:2263", Affine(1, 0, 990_000, 0, -1, 200_000), 0.3048),
    "no code": ("+proj=laea +lat_0=40 +lon_0=20 +datum=WGS84", Affine(2, 0, 0, 0, -2, 0), 2),
}


def read_layer(path, layer=0):
    meta, _, wkb, columns = pyogrio.raw.read(path, layer=layer)
    return meta["crs"], shapely.from_wkb(wkb), dict(zip(meta["fields"], columns, strict=True))


def pixels_by_gdal(path, xs, ys):
    """Through GDAL's own transformer, given three corners of the scene."""
    with rasterio.open(path) as dataset:
        corners = [(0, 0), (0, 400), (300, 0)]
        points = [GroundControlPoint(r, c, *dataset.xy(r, c, offset="ul")) for r, c in corners]
    with GCPTransformer(points) as transformer:
        return np.array(transformer.rowcol(xs, ys, op=float))[::-1].T


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson"])
@pytest.mark.parametrize("place", PLACES)
def test_positions_and_sizes(make_detector, write_scene, boxes, tmp_path, place, suffix):
    crs, transform, metres = PLACES[place]
    scene, out = write_scene(crs=crs, transform=transform), tmp_path / f"out{suffix}"
    write_predictions([make_detector()(scene)], out)
    written_crs, polygons, table = read_layer(out)
    assert rasterio.CRS.from_user_input(written_crs) == (crs if suffix == ".gpkg" else "EPSG:4326")
    assert shapely.is_ccw(shapely.get_exterior_ring(polygons)).all()
    assert list(table["class"]) == ["car"] * 3 and set(table["source"]) == {str(scene)}
    for row, (x1, y1, x2, y2) in zip(np.argsort(table["x1"]), boxes, strict=True):
        ring = shapely.get_coordinates(polygons[row])[:4]
        found = pixels_by_gdal(scene, *warp(written_crs, crs, *ring.T))
        corners = np.array([(x1, y1), (x2, y1), (x2, y2), (x1, y2)])
        assert np.abs(found[:, None] - corners).max(axis=2).min(axis=0).max() < 0.01
        assert table["width_m"][row] == pytest.approx((x2 - x1) * metres, rel=0.005)
        assert table["height_m"][row] == pytest.approx((y2 - y1) * metres, rel=0.005)


def test_geojson_is_cut_at_the_antimeridian(make_detector, write_scene, tmp_path):
    (x,), (y,) = warp("EPSG:4326", "EPSG:32760", [180], [-17])
    scene = write_scene(crs="EPSG:32760", transform=Affine(0.5, 0, x - 62, 0, -0.5, y + 56))
    write_predictions([make_detector()(scene)], tmp_path / "a.geojson")
    assert "crs" not in json.loads((tmp_path / "a.geojson").read_text())
    bounds = shapely.bounds(shapely.get_parts(read_layer(tmp_path / "a.geojson")[1]))
    assert len(bounds) == 4
    assert np.abs(bounds).max() <= 180 and (bounds[:, 2] - bounds[:, 0]).max() < 0.001


def test_each_crs_gets_its_own_layer(make_detector, write_scene, pixels, boxes, tmp_path):
    scenes = [write_scene("a.tif"), write_scene("b.tif", crs="EPSG:32632"), write_scene("c.tif")]
    out = tmp_path / "a.gpkg"
    for _ in range(2):  # the second run replaces the first
        write_predictions([make_detector()(image) for image in [*scenes, pixels]], out)
    counts = {
        name: len(read_layer(out, name)[1]) for name, kind in pyogrio.list_layers(out) if kind
    }
    assert counts == {"detections_epsg32631": 6, "detections_epsg32632": 3, "detections_no_crs": 3}
    _, polygons, table = read_layer(out, "detections_no_crs")
    assert (
        sorted((shapely.bounds(polygons) * [1, -1, 1, -1])[:, [0, 3, 2, 1]].tolist())
        == boxes.tolist()
    )
    assert np.isnan(table["width_m"]).all()


def test_csv_keeps_text_as_text(make_detector, write_scene, pixels, tmp_path):
    detector = make_detector(classes=('=1+1,"車"', "bus"))
    scene = write_scene(crs="EPSG:4326", transform=Affine(1e-6, 0, -115, 0, -1e-6, -3))
    write_predictions([detector(scene), detector(pixels)], tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["class"] for row in rows] == ['\'=1+1,"車"'] * 6
    first = min(rows[:3], key=lambda row: float(row["x1"]))
    assert (first["longitude"], first["latitude"]) == ("-114.999984", "-3.00002")
    assert rows[-1]["longitude"] == rows[-1]["width_m"] == ""


def test_coco_opens_in_pycocotools(make_detector, write_scene, pixels, tmp_path):
    found = [make_detector()(image) for image in (pixels * 0, write_scene())]
    write_predictions(found, tmp_path / "a.json")
    coco = COCO(str(tmp_path / "a.json"))
    assert len(coco.imgs) == 2 and not coco.imgToAnns[1]
    first = min(coco.imgToAnns[2], key=lambda annotation: annotation["bbox"])
    assert (first["bbox"], coco.cats[first["category_id"]]["name"]) == ([8, 16, 16, 8], "car")
    assert (first["score"], first["width_m"]) == (0.9, 8.003)


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson"])
def test_no_detections_make_an_empty_layer(make_detector, write_scene, pixels, tmp_path, suffix):
    write_predictions([make_detector()(write_scene(values=pixels // 4))], tmp_path / f"a{suffix}")
    assert pyogrio.read_info(tmp_path / f"a{suffix}", 0)["features"] == 0


def test_a_geopackage_with_other_layers_is_not_replaced(make_detector, write_scene, tmp_path):
    out = tmp_path / "project.gpkg"
    wkb = np.array([shapely.Point(0, 0).wkb], object)
    pyogrio.raw.write(str(out), wkb, [], [], layer="roads", crs="EPSG:4326", geometry_type="Point")
    with pytest.raises(UserError, match="overwrite=True"):
        write_predictions([make_detector()(write_scene())], out)
    assert pyogrio.list_layers(out)[:, 0].tolist() == ["roads"]


def test_a_crs_is_not_swapped_for_a_similar_code(make_detector, write_scene, tmp_path):
    crs = "+proj=utm +zone=31 +ellps=intl +units=m"  # like EPSG:23031, but with no datum
    scenes = [write_scene(crs=crs), write_scene("ed50.tif", crs="EPSG:23031")]
    write_predictions(make_detector()(scenes), tmp_path / "a.gpkg")
    for layer, scene in zip(("detections_crs1", "detections_epsg23031"), scenes, strict=True):
        written = read_layer(tmp_path / "a.gpkg", layer)[0]
        with rasterio.open(scene) as dataset:
            expected = warp(dataset.crs, "EPSG:4326", [5e5], [5.7e6])
        assert np.allclose(warp(written, "EPSG:4326", [5e5], [5.7e6]), expected, 0, 1e-8)


def test_the_style_outlines_each_class_and_keeps_names_as_text(
    make_detector, write_scene, tmp_path
):
    classes = ('"/><a b="&飞机', "it's")
    write_predictions([make_detector(classes=classes)(write_scene())], tmp_path / "a.gpkg")
    query = "SELECT styleQML FROM layer_styles WHERE f_table_name = 'detections' AND useAsDefault"
    style = ElementTree.fromstring(
        sqlite3.connect(tmp_path / "a.gpkg").execute(query).fetchone()[0]
    )
    assert [each.get("value") for each in style.iter("category")] == [*classes, ""]
    second = {o.get("name"): o.get("value") for o in list(style.iter("symbol"))[1].iter("Option")}
    assert second["style"] == "no"
    assert second["outline_color"] == "{},{},{},255".format(*class_colour(1))


def test_a_result_as_a_data_frame_is_its_layer(make_detector, write_scene, tmp_path):
    geopandas = pytest.importorskip("geopandas")
    found = make_detector()(write_scene(crs="EPSG:32733", transform=TURNED))
    write_predictions([found], tmp_path / "a.gpkg")
    frame, layer = found.to_geodataframe(), geopandas.read_file(tmp_path / "a.gpkg", layer=0)
    assert frame.crs == layer.crs and frame.to_dict() == layer.to_dict() and len(frame) == 3


def test_a_result_draws_itself(make_detector, write_scene, pixels, tmp_path):
    for found in make_detector()([write_scene(), pixels]):
        picture = np.array(found.plot(tmp_path / "a.png", size=800))
        assert picture.shape == (608, 800, 3) and picture[200:250, 230:265].min() == 250
        assert tuple(picture[220, 223]) == class_colour(0)
    assert (tmp_path / "a.png").exists()
