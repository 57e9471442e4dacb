from dataclasses import replace

import numpy as np
import pytest
import shapely
from PIL import Image
from shapely import affinity

from mmrs import Detector, predict_files
from mmrs.imagery import Imagery, open_scene
from mmrs.imagery.camera import Camera, overlapping
from mmrs.imagery.description import pixel_size
from mmrs.inference.outputs.counts import format_counts
from mmrs.review.api import count
from mmrs.review.wording import describe_counts


def photo(path, pixels, seconds=0, lens=None, pitch=-90, tags=None, time=None, model="M3"):
    exif = Image.Exif()
    exif[0x0110] = model
    exif[0x8769] = (lens or {41989: 24}) | ({36867: f"2024:06:15 {time}:00"} if time else {})
    exif[0x8825] = {1: "S", 2: (51, 27, 0), 3: "W", 4: (3, 0, seconds)}
    usual = f'd:RelativeAltitude="+100.0" d:GimbalYawDegree="0" d:GimbalPitchDegree="{pitch}"'
    xmp = f"<a {usual if tags is None else tags}/>".encode()
    if path.suffix == ".tif":
        exif[700] = xmp
        Image.fromarray(pixels).save(path, exif=exif.tobytes())
    else:
        Image.fromarray(pixels).save(path, exif=exif, xmp=xmp, quality=95)
    return path


@pytest.mark.parametrize(
    ("lens", "pitch", "metres"),
    [
        (None, -90, 100 * 36 / 24 / 300),
        # A sensor of 13.2 mm and 5,472 px, behind a lens of 8.8 mm.
        ({37386: 8.8, 41486: 5472 / 1.32, 41488: 3, 40962: 5472}, -88, 100 * 13.2 / 8.8 / 300),
        ({37386: 8.8}, -90, None),
        (None, -45, None),
    ],
)
def test_resolution_follows_from_height_and_focal_length(tmp_path, pixels, lens, pitch, metres):
    place = open_scene(photo(tmp_path / "a.jpg", pixels[:200, :300], 0, lens, pitch)).georeference
    assert pixel_size(place) == (metres and pytest.approx((metres, metres), rel=1e-3))
    assert pixel_size(place, 0.1) == (0.1, 0.1)


@pytest.mark.parametrize(("seconds", "total"), [(4, None), (10, {"car": 6, "bus": 0})])
def test_photos_that_overlap_are_not_added_up(make_detector, tmp_path, pixels, seconds, total):
    photos = [photo(tmp_path / f"{n}.jpg", pixels, n * seconds) for n in range(2)]  # 19 m a second
    summary = predict_files(make_detector(), photos, tmp_path / "o.csv")
    assert summary.counts == total and ("orthomosaic" in str(summary.remarks)) == (total is None)


HEIGHT = 'Camera:AboveGroundAltitude="100000/1000" '
ZEROS = " ".join(f'd:Gimbal{axis}Degree="+0.00"' for axis in ("Roll", "Pitch", "Yaw"))
SKYDIO = "><s:VehicleOrientationNED s:Pitch='3'/><s:CameraOrientationNED><s:Pitch>{}</s:Pitch"


@pytest.mark.parametrize(
    ("suffix", "tags", "has_scale", "is_oblique"),
    [
        (".tif", None, True, False),
        (".jpg", HEIGHT, True, False),
        (".jpg", HEIGHT + ZEROS, False, False),
        (".jpg", "", False, False),
        (".jpg", HEIGHT + 'Camera:Pitch="4" Camera:Roll="-3"', True, False),
        (".jpg", HEIGHT + 'Camera:Pitch="78.0"', False, True),
        (".jpg", HEIGHT + "p:CameraPitchDegree='-12.0'", False, True),
        (".jpg", HEIGHT + SKYDIO.format(-89), True, False),
        (".tif", HEIGHT + SKYDIO.format(-40), False, True),
    ],
)
def test_any_makers_photos_of_one_place_get_no_total(
    make_detector, tmp_path, pixels, suffix, tags, has_scale, is_oblique
):
    photos = [photo(tmp_path / f"{n}{suffix}", pixels, n * 0.1, tags=tags) for n in range(2)]
    with open_scene(photos[0]) as scene:
        assert (bool(scene.georeference.gsd), scene.camera.is_oblique) == (has_scale, is_oblique)
    summary = predict_files(make_detector(), photos, tmp_path / "o.csv")
    assert summary.counts is None and len(summary.tallies) == 2
    assert "in all" not in format_counts(summary.tallies, summary.classes)


def test_one_cameras_photos_with_no_gap_of_an_hour_are_a_visit(make_detector, tmp_path, pixels):
    taken = [("10:00", "M3"), ("10:50", "M3"), ("11:40", "M3"), ("12:45", "M3"), ("10:05", "M4")]
    photos = [
        photo(tmp_path / f"{n}.jpg", pixels, time=time, model=model)
        for n, (time, model) in enumerate(taken)
    ]
    summary = predict_files(make_detector(), photos, tmp_path / "o.csv")
    visits = {each.scene: each.visit for each in summary.tallies}
    assert [visits[str(path)] for path in photos] == [1, 1, 1, 3, 2] and summary.counts is None


def test_counting_a_flights_layer_gives_each_photo_and_no_total(make_detector, tmp_path, pixels):
    photos = [photo(tmp_path / f"{n}.jpg", pixels, n * 0.1) for n in range(2)]
    counts = count(predict_files(make_detector(), photos, tmp_path / "o.gpkg").out)
    rows = [(r["visit"], r["photo"], r["classes"]["car"]["detected"]) for r in counts["table"]]
    assert rows == [(1, str(path), 3) for path in photos] and counts["classes"] is None
    assert "1.jpg" in describe_counts(counts) and "In all" not in describe_counts(counts)


def test_a_starter_leaves_out_an_oblique_photo_unless_its_scale_is_given(
    make_detector, tmp_path, pixels
):
    photos = [photo(tmp_path / f"{p}.jpg", pixels, -p, pitch=p) for p in (-90, -30)]
    backend = make_detector().backend
    card = replace(backend.card, about={"Limits": "..."}, imagery=Imagery(gsd=0.4))
    starter, out = type(backend)(card), tmp_path / "o.csv"
    assert not predict_files(make_detector(), photos, out).failures
    assert not predict_files(Detector(starter, image_gsd=0.4), photos, out).failures
    summary = predict_files(Detector(starter), photos, out, overwrite=True)
    assert summary.images == [str(photos[0])] and "60 degrees" in summary.failures[str(photos[1])]


@pytest.mark.parametrize("seed", range(10))
def test_overlaps_are_shapelys(seed):
    rng = np.random.default_rng(seed)
    places, yaws = rng.uniform(0, 500, (8, 2)), rng.uniform(-180, 180, 8)
    degrees = places / [111_195 / 2, 111_195] + [179.997, 60]
    cameras = [Camera(0.1, tuple(each), yaw) for each, yaw in zip(degrees, yaws, strict=True)]
    frames = [
        affinity.translate(affinity.rotate(shapely.box(-100, -25, 100, 25), -yaw), *place)
        for place, yaw in zip(places, yaws, strict=True)
    ]
    shares = [max((a & b).area / (a | b).area for b in frames if b is not a) for a in frames]
    assert overlapping(cameras, [(2000, 500)] * 8).tolist() == [share > 0.01 for share in shares]
