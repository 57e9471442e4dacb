"""Plots in which the model saw nothing come many to a screen, and count like any other."""

import shutil
from itertools import islice
from pathlib import Path

import geopandas
import numpy as np
import pytest
import shapely

import mmrs
from mmrs.datasets.records import content_digest
from mmrs.layer.geopackage import Table, transaction
from mmrs.review import sampling
from mmrs.review.plots import Plots, Step
from mmrs.review.wording import describe_counts

UNSEEN = (100, 100, 100)  # too dark for the stand-in model


@pytest.fixture
def country(town):
    """18 by 14 plots. The town is its north-east, and the rest has car parks that no model sees."""
    pixels = np.full((1120, 1440, 3), 40, np.uint8)
    pixels[:560, 720:] = town.pixels
    parks = np.array([[1, 2], [4, 9], [7, 12], [12, 8], [16, 11], [3, 6], [10, 13]]) * 80
    hidden = (parks[:, None] + np.mgrid[11:80:14, 11:80:28].reshape(2, -1).T).reshape(-1, 2)
    for x, y in hidden:
        pixels[y - 4 : y + 4, x - 4 : x + 4] = UNSEEN
    centres = np.vstack([town.centres + np.array([720, 0]), hidden])
    return type(town)(town.folder, pixels, centres, np.append(town.kinds, [1] * len(hidden)))


def draw_cars(country, plots, file, number):
    table, ground = Table(file, "detections"), plots.plot(number)[1]
    for row in plots.objects_in(file, number).rows:
        table.delete(row.fid)
    for car in shapely.points(country.cars[shapely.contains_xy(ground, *country.cars.T)]):
        table.insert(country.on_map(car.buffer(4, cap_style="square")), {"class": "car"})
    del plots.held[number]


def review(country, layer, count):
    """Take every step until so many more plots have come one at a time, and return the steps."""
    (plots := Plots(layer)).begin()
    taken = []
    with plots.opened(writes=True) as file:
        while (step := next(plots.steps(file), None)) and (count := count - (not step.screen)) >= 0:
            taken.append(step)
            if step.plot:
                draw_cars(country, plots, file, step.plot)
                plots.mark(file, step.plot, True)
            else:
                grounds = {
                    p.number: plots.plot(p.number)[1] for p in plots.screen(file, step.screen)
                }
                full = [
                    n for n, g in grounds.items() if shapely.contains_xy(g, *country.cars.T).any()
                ]
                plots.see_screen(file, step.screen, full)
    return taken


def test_screens_come_before_the_first_interval_and_find_what_the_model_cannot_see(country):
    steps = review(country, layer := country.predict(), 22)
    assert [step.screen for step in steps if not step.plot] == list(range(1, 10))
    counts = mmrs.count(layer)
    car = counts["classes"]["car"]
    assert counts["plots"]["random"] == 22 == len(geopandas.read_file(layer, layer="plots"))
    assert car["low"] <= len(country.cars) <= car["high"] < 1.3 * len(country.cars)
    assert counts["empty_ground"]["seen"] == 1


def test_the_share_that_was_seen_is_that_of_the_ticked_polygons(country):
    review(country, layer := country.predict(), 7)
    detected = country.centres[country.kinds != 1] // 80
    empty = {(x, y) for x in range(18) for y in range(14)} - set(map(tuple, detected))
    ticked = set()
    for name in ("plots", "plots_screened"):
        middles = geopandas.read_file(layer, layer=name).query("checked").centroid
        ticked |= set(zip((middles.x - 500_000) // 40, (5_700_000 - middles.y) // 40, strict=True))
    counts = mmrs.count(layer)
    expected = {"share": len(empty) / 252, "seen": len(empty & ticked) / len(empty)}
    assert counts["empty_ground"] == pytest.approx(expected, abs=1e-5)
    assert f"{expected['seen']:.0%} of that was looked at" in describe_counts(counts)


def test_a_screen_counts_only_once_its_opened_plots_are_checked(country):
    review(country, layer := country.predict(), 1)
    with (plots := Plots(layer)).opened(writes=True) as file:
        first, second = (plot.number for plot in plots.screen(file, 1)[-2:])
        plots.see_screen(file, 1, [first, second])
    with (plots := Plots(layer)).opened(writes=True) as file:  # as after a restart
        assert list(islice(plots.steps(file), 2)) == [Step(first, 1), Step(second, 1)]
        plots.mark(file, first, True)
        assert plots.sample().screens == 0 and first not in plots.sample().numbers
    assert "Screen 1 counts once" in " ".join(mmrs.count(layer)["remarks"])
    with plots.opened(writes=True) as file:
        plots.mark(file, second, True)
        assert set(plots.numbers_on(1)) <= set(plots.sample().numbers)
        # A user may go back, and open one that they had passed.
        third = plots.screen(file, 1)[-3].number
        plots.see_screen(file, 1, [third])
        assert next(plots.steps(file)) == Step(third, 1)
        with pytest.raises(mmrs.UserError, match="not on screen 1"):
            plots.see_screen(file, 1, plots.numbers_on(2))


def test_a_glance_does_not_vouch_for_a_mark(country):
    (plots := Plots(country.predict())).begin()
    with plots.opened(writes=True) as file:
        number = plots.numbers_on(1)[5]
        stray = country.on_map(plots.plot(number)[1].centroid.buffer(4, cap_style="square"))
        Table(file, "detections").insert(stray, {"class": "car"})
        plots.see_screen(file, 1, [])
        assert next(plots.steps(file)) == Step(number, 1)


def test_a_gis_gets_the_same_screens_and_the_same_total(country):
    on_page = shutil.copy(layer := country.predict(), country.folder / "page.gpkg")
    review(country, on_page, 20)
    with (plots := Plots(on_page)).opened():
        sample = plots.sample()
    mmrs.count(layer, draw=sample.next_number - 1)
    assert len(geopandas.read_file(layer, layer="plots")) == sample.next_number - 1
    country.correct_in_gis(layer, country.on_map(shapely.box(0, 0, 1440, 1120)))
    with transaction(layer, writes=True) as file:
        file.execute("UPDATE plots SET checked = 1")
    assert 0 < mmrs.count(layer)["empty_ground"]["seen"] < 0.2
    with transaction(layer, writes=True) as file:
        file.execute("UPDATE plots_screened SET checked = 1 WHERE screen <= ?", [sample.screens])
    one, other = (mmrs.count(path) for path in (layer, on_page))
    assert one["empty_ground"] == other["empty_ground"]
    for key in ("estimate", "low", "high"):
        assert one["classes"]["car"][key] == other["classes"]["car"][key] is not None


def test_a_gis_user_who_leaves_the_screens_alone_is_never_stuck(country):
    layer = country.predict()
    for _ in range(2):
        mmrs.count(layer, draw=15)
        with transaction(layer, writes=True) as file:
            file.execute("UPDATE plots SET checked = 1")
    assert mmrs.count(layer)["plots"]["random"] == 30


@pytest.mark.parametrize("has_learned", [False, True])
@pytest.mark.slow
def test_screens_outlive_a_new_prediction(country, has_learned):
    review(country, layer := country.predict(), 5)
    before = mmrs.count(layer)
    learned = [content_digest(country.folder / "town.tif")] if has_learned else []
    country.predict(trained_on=learned)
    after = mmrs.count(layer)
    assert after["empty_ground"] == before["empty_ground"]
    assert after["plots"]["screened"] == (0 if has_learned else before["plots"]["screened"])
    assert next(step.plot for step in review(country, layer, 1) if not step.screen) < 20
    review(country, layer, 999)
    car = mmrs.count(layer)["classes"]["car"]
    assert car["low"] == car["high"] == len(country.cars)


def test_an_order_of_format_3_keeps_its_total_and_gains_screens(tmp_path):
    stored = Path(__file__).parents[1] / "fixtures/format3/checked/layer"
    layer = shutil.copytree(stored, tmp_path / "layer") / "cars.gpkg"
    before = mmrs.count(layer)
    (plots := Plots(layer)).begin()
    assert mmrs.count(layer) == before
    with plots.opened() as file:
        assert next(plots.steps(file)) == Step(None, 1)


def test_screens_wait_while_most_of_their_plots_must_be_opened():
    assert sampling.is_screen_next(10, 2, with_objects=10)
    assert not sampling.is_screen_next(10, 2, with_objects=11)
    assert sampling.screens_due(19) * sampling.SCREEN_SIZE >= 190


def test_training_takes_the_opened_plots_but_not_those_that_were_only_glanced_at(country):
    steps = review(country, layer := country.predict(), 8)
    assert any(step.plot and step.screen for step in steps)
    assert len(mmrs.read_dataset(layer).all_records) == sum(bool(step.plot) for step in steps)


def test_in_a_gis_the_screens_do_not_wait_for_the_plots(country):
    mmrs.count(layer := country.predict(), draw=16)
    with transaction(layer, writes=True) as file:
        file.execute("UPDATE plots_screened SET checked = 1")
    assert mmrs.count(layer)["plots"]["screened"] == 8 * sampling.SCREEN_SIZE
