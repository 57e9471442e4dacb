"""Pictures of a scene that is too large to read for each."""

import cv2
import numpy as np
import pytest
import rasterio
from rasterio.enums import Resampling

from mmrs.review import overviews
from mmrs.review.session import Session


@pytest.fixture
def session(town, monkeypatch):
    monkeypatch.setattr(overviews, "_MOST_READ", 100**2)
    monkeypatch.setattr(overviews, "_BLOCK", 256)  # which divides neither side
    session = Session(town.predict())
    yield session
    session.close()


@pytest.mark.parametrize(
    "box, most", [([0, 0, 720, 560], 180), ([130, 70, 650, 550], 200), ([-50, 0, 704, 512], 44)]
)
def test_a_far_picture_is_the_scenes_own_pixels_averaged(town, session, box, most):
    picture, (left, top, right, bottom), ready = answer = session.picture(0, np.array(box), most)
    assert ready == 1
    assert np.abs(np.clip(box, 0, None) - answer[1]).max() < 4 and most / 2 < max(picture.shape)
    part = town.pixels[int(top) : int(bottom), int(left) : int(right)]
    expected = cv2.resize(part, picture.shape[1::-1], interpolation=cv2.INTER_AREA)
    assert np.abs(picture.astype(int) - expected).max() <= 2


def test_a_near_picture_is_the_scenes_own_pixels(town, session):
    picture, box, ready = session.picture(0, np.array([100.5, 50, 400, 300]), 1000)
    assert (box, ready) == ([100, 50, 400, 300], 1)
    assert (picture == town.pixels[50:300, 100:400]).all()


@pytest.mark.parametrize("is_beside", [False, True])
def test_a_files_own_overviews_serve_at_once(town, session, is_beside):
    settings = rasterio.Env(TIFF_USE_OVR=is_beside)
    with settings, rasterio.open(town.folder / "town.tif", "r+") as file:
        file.write_mask(True)
        file.build_overviews([2, 4, 8], Resampling.average)
    assert (town.folder / "town.tif.ovr").exists() == is_beside
    picture, box, ready = session.picture(0, np.array([80, 40, 720, 560]), 160)
    assert (box, ready) == ([80, 40, 720, 560], 1) and not session.pictures._overviews
    expected = cv2.resize(town.pixels[40:, 80:], (160, 130), interpolation=cv2.INTER_AREA)
    assert np.abs(picture.astype(int) - expected).max() <= 2
