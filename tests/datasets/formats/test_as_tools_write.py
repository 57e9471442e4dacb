"""KML, KITTI, GeoParquet and zip files, with what the tools that write them put in."""

import json
import shutil
import warnings
import zipfile
from collections import Counter

import numpy as np
import pyarrow.parquet
import pytest
import rasterio
import rasterio.warp
import shapely
from PIL import Image

from mmrs import UserError, read_dataset
from mmrs.settings import load_config

GRID = rasterio.Affine(1e-5, 0, 3, 0, -1e-5, 51)
BOXES = [[x, y, x + 10, y + 10] for x in (20, 60, 100) for y in (20, 60, 100)]


def noise(seed=0, side=128):
    return np.random.default_rng(seed).integers(1, 255, (side, side, 3), np.uint8)


def ring(x1, y1, x2, y2):
    return [GRID @ point for point in ((x1, y1), (x2, y1), (x2, y2), (x1, y2), (x1, y1))]


@pytest.fixture
def site(tmp_path):
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 128, 128, 3, 4326, GRID, "uint8") as file:
        file.write(noise().transpose(2, 0, 1))
    return tmp_path


def read_site(site):
    data = read_dataset(site, reviewed="all")
    whole = data.all_records[0].cut_from or data.all_records[0]
    assert sorted(whole.boxes.round().tolist()) == BOXES
    return Counter(data.classes[label] for label in whole.labels), " ".join(data.notes)


def placemark(points, name="Untitled Polygon", more=""):
    text = " ".join(f"{x},{y},0" for x, y in points)
    shape = f"<outerBoundaryIs><LinearRing><coordinates>{text}</coordinates></LinearRing>"
    shape = f"<Polygon>{shape}</outerBoundaryIs></Polygon>"
    if more:  # with a point for its name, as ArcGIS writes it
        point = f"<Point><coordinates>{text.split()[0]}</coordinates></Point>"
        shape = f"{more}<MultiGeometry>{point}{shape}</MultiGeometry>"
    return f"<Placemark><name>{name}</name>{shape}</Placemark>"


@pytest.mark.parametrize("name", ["Untitled Polygon", "Polygone sans titre", "未命名多边形"])
def test_google_earths_default_names_are_no_classes(site, name):
    marks = [placemark(ring(*box), name) for box in BOXES]
    ships = f"<Folder><name>ships</name>{''.join(marks[:4])}</Folder>"
    rest = f"<Folder><name>Temporary Places</name>{''.join(marks[4:])}</Folder>"
    (site / "cars.kml").write_text(f"<kml><Document>{ships}{rest}</Document></kml>", "utf-8")
    assert read_site(site)[0] == {"ships": 4, "cars": 5}


@pytest.mark.parametrize(
    ("points", "note"),
    [
        (ring(5, 5, 9, 9)[:1], "no width or height: 1"),
        (ring(5, 5, 19, 19)[::2], "no width or height: 1"),
        ([], "no geometry: 1"),
        (ring(2, 2, 126, 126), "outlining many others of their layer: 1"),
    ],
)
def test_a_stray_click_or_an_outline_is_no_object(site, points, note):
    marks = "".join(map(placemark, [*(ring(*box) for box in BOXES), points]))
    (site / "cars.kml").write_text(f"<kml><Document>{marks}</Document></kml>")
    counts, notes = read_site(site)
    assert counts == {"cars": 9} and note in notes


def test_arcgis_keeps_its_attributes_in_a_table(site):
    table = "<description><![CDATA[<table><tr><td>Class</td>\n<td>{}</td></tr>]]></description>"
    marks = (
        placemark(ring(*b), n, table.format("ship" if n else "car")) for n, b in enumerate(BOXES)
    )
    text = f'<kml><Document xsi:schemaLocation="a b">{"".join(marks)}</Document></kml>'
    (site / "export.kml").write_text(text)
    counts, notes = read_site(site)
    assert counts == {"car": 1, "ship": 8} and "several parts" not in notes


@pytest.mark.parametrize("encoding", ["WKB", "polygon", "geoarrow.multipolygon"])
@pytest.mark.parametrize("spelling", ["wkt", "code", "projjson"])
def test_geoparquet_of_any_version(site, encoding, spelling):
    crs = rasterio.CRS.from_epsg(32631)
    rings = [
        np.transpose(rasterio.warp.transform(4326, crs, *zip(*ring(*b), strict=True)))
        for b in BOXES
    ]
    column = {
        "WKB": [shapely.Polygon(each).wkb for each in rings],
        "polygon": [[[{"x": x, "y": y} for x, y in each]] for each in rings],
        "geoarrow.multipolygon": [[[each.tolist()]] for each in rings],
    }[encoding]
    stated = {"wkt": crs.to_wkt(), "code": "EPSG:32631", "projjson": crs.to_dict(projjson=True)}
    about = {"encoding": encoding, "crs": stated[spelling]}
    geo = json.dumps({"primary_column": "shape", "columns": {"shape": about}})
    table = pyarrow.table({"shape": column}, metadata={"geo": geo})
    pyarrow.parquet.write_table(table, site / "cars.parquet")
    assert read_site(site)[0] == {"cars": 9}


def test_kitti_in_its_own_layout(tmp_path):
    line = "Car 0.00 0 1.00 5.00 4.00 19.00 17.00 1.5 1.6 4.0 1.0 1.0 20.0 1.0"
    texts = {"calib": "P0: 7.07e+02 0 200 0 0 700 60 0 0 0 1 0", "planes": "# Plane\nWidth 4"}
    for number in range(60):
        for part in ("training/image_2", "training/image_3", "testing/image_2"):
            (tmp_path / part).mkdir(parents=True, exist_ok=True)
            Image.fromarray(noise(number, 24)).save(tmp_path / f"{part}/{number:06}.png")
        texts["label_2"] = line if number % 2 else "Car 0 0 -1 5 4 19 17" + " -1" * 8
        for part, text in texts.items():
            (tmp_path / "training" / part).mkdir(exist_ok=True)
            (tmp_path / f"training/{part}/{number:06}.txt").write_text(text)
    (tmp_path / "ImageSets").mkdir()
    for split, numbers in (("train", range(50)), ("val", range(50, 60)), ("test", range(60))):
        (tmp_path / f"ImageSets/{split}.txt").write_text("".join(f"{n:06}\n" for n in numbers))
    data = read_dataset(tmp_path)
    assert {split: len(records) for split, records in data.splits.items()} == {
        "train": 50,
        "val": 10,
    }
    assert {record.path.parent for record in data.all_records} == {tmp_path / "training/image_2"}
    assert all(record.boxes.tolist() == [[5, 4, 19, 17]] for record in data.all_records)
    assert data.classes == ("Car",)


def zipped_yolo(path, label, suffix=".png"):
    folder = path.with_suffix("")
    folder.mkdir(parents=True)
    (folder / "classes.txt").write_text("car\nboat\n")
    for number in range(6):
        Image.fromarray(noise(10 * label + number, 96)).save(folder / f"{number}{suffix}")
        (folder / f"{number}.txt").write_text(f"{label} 0.5 0.5 0.25 0.25\n")
    shutil.make_archive(folder, "zip", folder)
    return folder


def boxes_by_class(data):
    return Counter(data.classes[label] for record in data.all_records for label in record.labels)


def test_zips_of_one_name_are_both_read(tmp_path):
    for label, year in enumerate(("2023", "2024")):
        shutil.rmtree(zipped_yolo(tmp_path / year / "export.zip", label))
    assert boxes_by_class(read_dataset(tmp_path)) == {"car": 6, "boat": 6}


def test_a_zip_beside_a_dataset_is_read_or_named(tmp_path):
    zipped_yolo(tmp_path / "a.zip", 0)
    shutil.rmtree(zipped_yolo(tmp_path / "b.zip", 1))
    with zipfile.ZipFile(tmp_path / "more_labels.zip", "w") as archive:
        archive.writestr("7.txt", "0 0.5 0.5 0.25 0.25")
    (tmp_path / "a/annotations.jsonl").write_text("{}")
    data = read_dataset(tmp_path)
    assert boxes_by_class(data) == {"car": 6, "boat": 6}
    for name in ("a.zip", "b.zip", "more_labels.zip", "annotations.jsonl"):
        assert name in " ".join(data.notes)


def test_a_zip_of_plain_tiffs_warns_of_nothing(tmp_path):
    shutil.rmtree(zipped_yolo(tmp_path / "a.zip", 0, ".tif"))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert boxes_by_class(read_dataset(tmp_path / "a.zip")) == {"car": 6}
    assert not [each for each in caught if "georeferenc" in str(each).lower()]


def test_a_datasets_name_may_have_a_dot(tmp_path):
    paths = [
        zipped_yolo(tmp_path / f"{name}.zip", n).with_suffix(".zip") for n, name in enumerate("ab")
    ]
    options = load_config("mhldet_simd", {"data.sources.a.zip.weight": 3}).data.sources
    records = read_dataset(paths, sources=options).all_records
    assert Counter((r.labels[0], r.sampling.weight) for r in records) == {(0, 3): 6, (1, 1): 6}
    with pytest.raises(UserError, match=r"c\.zip"):
        read_dataset(paths, sources={"c": {"zip": {"weight": 3}}})
