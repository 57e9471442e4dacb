import numpy as np
import pytest
import shapely
from PIL import Image
from shapely import affinity

from mmrs import predict_files
from mmrs.imagery import open_scene
from mmrs.imagery.camera import Camera, overlapping
from mmrs.imagery.description import pixel_size


def photo(path, pixels, seconds=0, lens=None, pitch=-90):
    exif = Image.Exif()
    exif[0x8769] = lens or {41989: 24}
    exif[0x8825] = {1: "S", 2: (51, 27, 0), 3: "W", 4: (3, 0, seconds)}
    xmp = f'<a d:RelativeAltitude="+100.0" d:GimbalYawDegree="0" d:GimbalPitchDegree="{pitch}"/>'
    Image.fromarray(pixels).save(path, exif=exif, xmp=xmp.encode(), quality=95)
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
