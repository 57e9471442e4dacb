"""KML, FlatGeobuf, GeoParquet and Shapefiles: written, and read back as labels and as areas."""

import json
import shutil
import zipfile
from dataclasses import replace

import geopandas
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import settings as tries
from hypothesis import strategies as st

from mmrs import Detector, UserError, predict_files
from mmrs.datasets.reading import survey

SUFFIXES = [".kml", ".fgb", ".parquet", ".shp"]
NAME = "<b>&'é"


def opened(path):
    frame = geopandas.read_parquet(path) if path.suffix == ".parquet" else geopandas.read_file(path)
    return frame.to_crs(32631)


def in_pixels(frame):
    bounds = (frame.bounds.to_numpy()[:, [0, 3, 2, 1]] - [5e5, 57e5] * 2) * ([2, -2] * 2)
    return sorted(bounds.round(2).tolist())


def labels_in(folder, **options):
    data, problems, *_ = survey(folder, **options)
    assert not problems
    return data.classes, sorted(data.splits["train"][0].boxes.round(2).tolist())


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_layer_opens_elsewhere_and_reads_back(make_detector, write_scene, boxes, suffix):
    scene, detector = write_scene(), make_detector(classes=(NAME, "bus"))
    for _ in range(2):
        out = predict_files(detector, scene, scene.with_name(f"found{suffix}")).out
    assert in_pixels(opened(out)) == boxes.tolist()
    assert json.loads(out.with_name(f"{out.name}.origin.json").read_text())["mmrs_origin"][
        "thresholds"
    ]
    assert labels_in(scene.parent) == ((NAME,), boxes.tolist())
    assert len(make_detector(aoi=out)(scene)) == len(boxes)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_nothing_found_is_an_empty_layer(make_detector, write_scene, tmp_path, suffix):
    out = predict_files(make_detector(score_thr=1), write_scene(), tmp_path / f"o{suffix}").out
    assert out.stat().st_size and (suffix == ".kml" or not len(opened(out)))


def test_a_shapefiles_edited_table_is_not_replaced(make_detector, write_scene, tmp_path):
    predict_files(make_detector(), scene := write_scene(), tmp_path / "o.shp")
    (tmp_path / "o.dbf").write_bytes(b"mine")
    with pytest.raises(UserError, match=r"o\.dbf was changed"):
        predict_files(make_detector(), scene, tmp_path / "o.shp")


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", *SUFFIXES])
def test_a_model_of_points_writes_points(make_detector, write_scene, boxes, suffix):
    scene, backend = write_scene(), make_detector().backend
    backend.card = replace(backend.card, point_size=4)
    out = predict_files(Detector(backend), scene, scene.with_name(f"found{suffix}")).out
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    assert in_pixels(opened(out)) == np.tile(centres, 2).tolist()
    assert (
        labels_in(scene.parent, point_size=4, reviewed="all")[1]
        == np.hstack([centres - 4, centres + 4]).tolist()
    )


@pytest.fixture
def drawn(boxes, write_scene):
    x1, y1, x2, y2 = (boxes * ([0.5, -0.5] * 2) + [5e5, 57e5] * 2).T
    frame = geopandas.GeoDataFrame(
        {"class": ["ship"] * 3}, geometry=shapely.box(x1, y2, x2, y1), crs=32631
    )
    return frame, write_scene("data/scene.tif").parent


@pytest.mark.parametrize("kind", ["gdb", "zip", "kmz", "misnamed"])
def test_packed_layers_are_labels_and_areas(make_detector, drawn, boxes, tmp_path, kind):
    (frame, folder), parts = drawn, tmp_path / "parts"
    parts.mkdir()
    path = folder / f"ships.{kind}"
    if kind == "gdb":
        frame.to_file(path, driver="OpenFileGDB")
    elif kind == "misnamed":
        frame.to_file(parts / "a.fgb")
        path = (parts / "a.fgb").rename(folder / "ships.gpkg")
    else:
        frame.to_file(parts / ("doc.kml" if kind == "kmz" else "ships.shp"))
        shutil.move(shutil.make_archive(str(tmp_path / "a"), "zip", parts), path)
    assert labels_in(folder) == labels_in(path) == (("ship",), boxes.tolist())
    assert len(make_detector(aoi=path)(folder / "scene.tif")) == len(boxes)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("b.gml", "<FeatureCollection/>", "format that is not read"),
        ("b.kml", "<kml><Placemark>", "not valid XML"),
        (
            "b.kml",
            "<kml><NetworkLink><Link><href>http://localhost/a.kml</href></Link></NetworkLink></kml>",
            "never fetched",
        ),
        ("b.fgb", "<OGRVRTDataSource/>", "its content is not"),
        ("b.parquet", "PAR1, cut short", "not GeoParquet"),
    ],
)
def test_a_layer_that_cannot_be_read_stops_the_run_by_name(drawn, name, text, cause):
    drawn[0].to_file(drawn[1] / "a.gpkg")
    (drawn[1] / name).write_text(text)
    (problem,) = survey(drawn[1])[1]
    assert problem.file == name and cause in f"{problem.cause} {problem.detail}"


@pytest.mark.parametrize("name", ["a.kml", "a.kmz", "a.parquet"])
def test_damage_gives_labels_or_a_problem(drawn, name):
    frame, path = drawn[0], drawn[1] / name
    frame.to_parquet(path) if name == "a.parquet" else frame.to_file(path, driver="KML")
    sound = path.read_bytes()
    if name == "a.kmz":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("doc.kml", sound)
        sound = path.read_bytes()

    @tries(max_examples=60)
    @given(st.integers(0, len(sound)), st.integers(0, 9), st.binary(max_size=4))
    def check(start, lost, noise):
        path.write_bytes(sound[:start] + noise + sound[start + lost :])
        try:
            data, problems, *_ = survey(path.parent)
        except UserError as error:
            assert "no labels" in str(error)
        else:
            assert problems or data.splits["train"][0].objects.boxes.has_area.all()

    check()
