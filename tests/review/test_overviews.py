"""Pictures of a scene that is too large to read for each."""

import cv2
import numpy as np
import pytest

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
    while (answer := session.picture(0, np.array(box), most))[2] < 1:
        pass
    picture, (left, top, right, bottom), _ = answer
    assert np.abs(np.clip(box, 0, None) - answer[1]).max() < 4 and most / 2 < max(picture.shape)
    part = town.pixels[int(top) : int(bottom), int(left) : int(right)]
    expected = cv2.resize(part, picture.shape[1::-1], interpolation=cv2.INTER_AREA)
    assert np.abs(picture.astype(int) - expected).max() <= 2


def test_a_near_picture_is_the_scenes_own_pixels(town, session):
    picture, box, ready = session.picture(0, np.array([100.5, 50, 400, 300]), 1000)
    assert (box, ready) == ([100, 50, 400, 300], 1)
    assert (picture == town.pixels[50:300, 100:400]).all()
