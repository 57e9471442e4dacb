from dataclasses import replace

import cv2
import numpy as np
import pyogrio
import pytest
import shapely
from PIL import Image
from rasterio.transform import Affine
from rasterio.warp import transform_geom

from mmrs.errors import UserError
from mmrs.inference import Detector, framing


def in_order(found):
    return np.array(sorted(found.boxes.tolist()))


def test_files_arrays_and_pillow_images_agree(make_detector, write_scene, pixels, boxes):
    detector = make_detector()
    for image in (write_scene(), pixels, pixels[..., 0], Image.fromarray(pixels).quantize()):
        found = detector(image)
        assert np.array_equal(in_order(found), boxes)
        assert found.names.tolist() == ["car"] * 3


def test_a_16_bit_scene_is_stretched_and_says_so(make_detector, write_scene, pixels, boxes):
    found = make_detector()(write_scene(values=pixels[..., :1].astype(np.uint16) * 8))
    assert np.array_equal(in_order(found), boxes)
    assert found.notes == ("values 160 to 2000 stretched to 0-255",)


def test_a_resize_model_fits_photos_whole_and_tiles_scenes_at_its_own_scale(
    make_detector, write_scene, pixels, boxes, monkeypatch
):
    def views_of(image, image_side, **options):
        detector = make_detector("resize", image_side, **options)
        found = detector(image)
        assert in_order(found) == pytest.approx(boxes, abs=3.2)
        return detector.backend.images_seen, " ".join(found.notes)

    assert views_of(pixels, 400) == views_of(write_scene(), 400) == (1, "")
    views, note = views_of(pixels, 256)
    assert views == 1 and 'mode="crop"' in note
    views, note = views_of(write_scene(), 256)
    assert views == 4 and "tiles" in note
    assert views_of(pixels, 256, mode="crop") == (4, "")
    assert views_of(write_scene(), 256, mode="resize") == (1, "")
    monkeypatch.setattr(framing, "_LARGEST_PHOTO", 399)
    assert views_of(pixels, 256)[0] == 4


def test_gsd_sets_the_scale_that_the_network_sees(make_detector, write_scene, pixels, boxes):
    # At 60 degrees north, a degree of longitude is half as long as one of latitude.
    path = write_scene(crs="EPSG:4326", transform=Affine(4.5e-6, 0, 10, 0, -4.5e-6, 60))
    detector = make_detector(gsd=1.0)
    assert detector.prepare(path).zoom == pytest.approx((0.2511, 0.5014), abs=1e-4)
    assert in_order(detector(path)) == pytest.approx(boxes, abs=4)
    with pytest.raises(UserError, match="no CRS"):
        detector(pixels)
    with pytest.raises(UserError, match="in metres"):
        make_detector(gsd=1e-5)(path)


def test_tiles_of_nodata_are_skipped(make_detector, write_scene, pixels, boxes):
    values = np.full((304, 1600, 3), np.nan, np.float32)
    values[:, :400] = pixels
    values[:30, 370:400] = 250  # enough bright pixels to set the top of the stretch
    detector = make_detector()
    found = detector(write_scene(values=values, nodata=np.nan))
    assert np.array_equal(in_order(found), [*boxes, [370, 0, 400, 30]])
    assert detector.backend.images_seen == 5 * 3


def write_area(path, geometry, crs):
    wkb = np.array([geometry.wkb], object)
    pyogrio.raw.write(str(path), wkb, [], [], crs=crs, geometry_type=geometry.geom_type)
    return path


@pytest.mark.parametrize(
    ("name", "crs"), [("a.gpkg", "EPSG:32631"), ("a.geojson", "EPSG:4326"), ("a.shp", "EPSG:3857")]
)
def test_an_area_of_interest_limits_work_and_result(
    make_detector, write_scene, boxes, tmp_path, name, crs
):
    with_hole = shapely.box(499_000, 5_699_930, 500_070, 5_701_000) - shapely.box(
        500_001, 5_699_980, 500_020, 5_699_999
    )
    area = shapely.geometry.shape(transform_geom("EPSG:32631", crs, with_hole))
    detector = make_detector(aoi=write_area(tmp_path / name, area, crs))
    assert np.array_equal(detector(write_scene()).boxes, boxes[1:2])
    assert detector.backend.images_seen == 4  # of 12


def test_an_area_may_be_the_whole_world(make_detector, write_scene, tmp_path):
    world = write_area(tmp_path / "a.geojson", shapely.box(-180, -90, 180, 90), "EPSG:4326")
    assert len(make_detector(aoi=world)(write_scene())) == 3


def test_unusable_areas_are_refused(make_detector, write_scene, pixels, tmp_path):
    for geometry, image, message in [
        (shapely.Point(3, 51), pixels, "no polygon"),
        (
            shapely.box(499_000, 5_699_930, 500_070, 5_701_000),
            write_scene(),
            r"a\.geojson has no CRS",
        ),
        (shapely.box(3, 51, 4, 52), pixels, "array has no CRS"),
    ]:
        with pytest.raises(UserError, match=message):
            make_detector(aoi=write_area(tmp_path / "a.geojson", geometry, None))(image)


def test_a_crowd_is_not_cut_to_the_cap(make_detector):
    crowd = cv2.copyMakeBorder(np.full((3, 3), 255, np.uint8), 2, 3, 2, 3, cv2.BORDER_CONSTANT)
    assert len(make_detector()(np.tile(crowd, (16, 16)))) == 256


@pytest.mark.parametrize(
    "options",
    [
        {"score_thr": 25},
        {"gsd": 0},
        {"gsd": 1, "mode": "resize"},
        {"batch_size": 0},
        {"mode": "x"},
        {"overlap": 0},
        {"overlap": 128},
    ],
)
def test_impossible_options_are_refused(make_detector, options):
    with pytest.raises(UserError):
        make_detector(**options)


def test_at_its_own_thresholds_a_model_reports_an_object_under_one_class(make_detector, pixels):
    backend = make_detector().backend
    backend.card = replace(backend.card, thresholds=[0.5, 0.005])
    assert Detector(backend)(pixels[:64, :64]).names.tolist() == ["car"]
    scored = Detector(backend, score_thr=0.005, for_scoring=True)
    assert scored(pixels[:64, :64]).names.tolist() == ["car", "bus"]
    # A doubtful car does not become a bus because buses have a lower threshold.
    backend.card = replace(backend.card, thresholds=[1.0, 0.005])
    assert Detector(backend)(pixels[:64, :64]).names.tolist() == []
