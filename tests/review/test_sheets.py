"""A mosaic's layer is reviewed, counted and trained on, with cars across its files' borders."""

import numpy as np
import pytest

import mmrs

pytestmark = pytest.mark.slow


@pytest.fixture
def sheets(town):
    """Each border runs through a column of cars, beside their centres."""
    lefts = {"a.tif": 0, "b.tif": 349, "c.tif": 531}
    for (name, left), right in zip(lefts.items(), (349, 531, None), strict=True):
        town.write(f"sheets/{name}", left, right)
    assert (np.abs(town.cars[:, 0] - 349) < 4).any() and (np.abs(town.cars[:, 0] - 531) < 4).any()
    return town.predict(town.folder / "sheets"), lefts


def test_every_car_is_counted_and_learned_once(town, sheets):
    layer, lefts = sheets
    town.check_on_page(layer, 999, lefts)
    cars = mmrs.count(layer)["classes"]["car"]
    assert (cars["detected"], cars["low"], cars["high"]) == (town.detected, *[len(town.cars)] * 2)
    data = mmrs.read_dataset(layer)
    assert sum(len(record.boxes) for record in data.all_records) == len(town.cars)
