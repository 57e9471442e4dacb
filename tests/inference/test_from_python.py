"""What a notebook already holds: open datasets, arrays as rasterio reads them, GeoDataFrames."""

import numpy as np
import pytest
import rasterio
import shapely
from rasterio.io import MemoryFile
from rasterio.vrt import WarpedVRT

from mmrs import UserError, predict_files


def in_order(found):
    return found.boxes[np.argsort(found.boxes[:, 0])]


def test_an_open_dataset_gives_its_files_result_and_stays_open(make_detector, write_scene, boxes):
    path, detector = write_scene(), make_detector()
    with rasterio.open(path) as dataset:
        found, again = detector([dataset, dataset])
        assert not dataset.closed
    assert in_order(found).tolist() == in_order(again).tolist() == boxes.tolist()
    assert (found.source, found.georeference) == (str(path), detector(path).georeference)
    assert np.array_equal(found.plot(), detector(path).plot())


def test_a_dataset_is_read_itself_and_not_by_its_name(make_detector, write_scene, boxes):
    path, detector = write_scene(), make_detector()
    with rasterio.open(path, "r+") as dataset:
        dataset.build_overviews([2])
    with rasterio.open(path, overview_level=0) as halved:
        found = detector(halved)
    assert in_order(found).tolist() == (boxes / 2).tolist()
    with pytest.raises(UserError, match="closed"):
        found.plot()
    with MemoryFile(path.read_bytes()) as file, file.open() as dataset:
        assert in_order(detector(dataset)).tolist() == boxes.tolist()
        with WarpedVRT(dataset, crs="EPSG:4326") as warped:
            found = detector(warped)
    assert found.georeference.crs.is_geographic
    assert np.sort(found.sizes_in_metres[:, 1]) == pytest.approx([4, 12, 16], abs=1)


@pytest.mark.parametrize("bands", [1, 3, 8])
def test_an_array_with_its_bands_first_is_told_so(make_detector, bands):
    with pytest.raises(UserError, match=r"bands first.*transpose\(1, 2, 0\)"):
        make_detector()(np.zeros((bands, 200, 100), np.uint8))


@pytest.fixture
def areas():
    """Two sites that each hold one of the scene's three objects, in degrees."""
    geopandas = pytest.importorskip("geopandas")
    sites = [shapely.box(500_000, 5_699_980, 500_020, 5_700_000), None]
    sites.append(shapely.box(500_170, 5_699_840, 500_200, 5_699_870))
    columns = {"name": ["west", "nowhere", None], "code": [7, 8, 9]}
    return geopandas.GeoDataFrame(columns, geometry=sites, crs=32631).to_crs(4326)


def test_a_geodataframe_is_an_area_of_interest(make_detector, write_scene, boxes, areas, tmp_path):
    scene = write_scene()
    for aoi, field, names in [
        (areas, None, ["west", "area 3"]),
        (areas, "code", ["7", "9"]),
        (areas.convert_dtypes().rename_geometry("shape"), None, ["west", "area 3"]),
        (areas.set_index("name").geometry, None, ["west", "area 3"]),
    ]:
        found = make_detector(aoi=aoi, aoi_field=field)(scene)
        by_name = [found[found.areas == name].boxes.tolist() for name in names]
        assert (len(found), by_name) == (2, [boxes[:1].tolist(), boxes[2:].tolist()])
    summary = predict_files(make_detector(aoi=areas), scene, tmp_path / "found.gpkg")
    assert [(t.area, t.counts.sum()) for t in summary.tallies] == [("west", 1), ("area 3", 1)]


def test_an_area_that_cannot_be_placed_is_refused(make_detector, write_scene, areas):
    with pytest.raises(UserError, match="the GeoDataFrame has no CRS"):
        make_detector(aoi=areas.set_crs(None, allow_override=True))(write_scene())
    with pytest.raises(UserError, match="the GeoDataFrame holds no polygon"):
        make_detector(aoi=areas[areas.code > 9])
    with pytest.raises(UserError, match="this is a Polygon"):
        make_detector(aoi=areas.geometry[0])
