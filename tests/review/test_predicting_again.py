"""Checks outlive the model: a new prediction onto a layer keeps them, or refuses."""

import geopandas
import numpy as np
import pyogrio
import pytest
import shapely

import mmrs
from mmrs.datasets import read_dataset
from mmrs.datasets.records import content_digest
from mmrs.layer.geopackage import transaction

pytestmark = pytest.mark.slow


def checked_ground(layer):
    """Read through GDAL: the ticked area, and the centres, classes and notes of what it holds."""
    names = {name for name, _ in pyogrio.list_layers(layer)} & {"plots", "reviewed"}
    frames = [geopandas.read_file(layer, layer=name).to_crs(32631) for name in names]
    ground = shapely.union_all([shape for f in frames for shape in f[f.checked == 1].geometry])
    found = geopandas.read_file(layer, layer="detections").to_crs(32631)
    found = found[found.centroid.within(ground)]
    notes = found["note"].fillna("") if "note" in found else [""] * len(found)
    rows = zip(
        found.centroid.x.round(2), found.centroid.y.round(2), found["class"], notes, strict=True
    )
    return round(ground.area), sorted(rows)


def test_plots_and_the_users_columns_stay_and_count_towards_the_new_total(town):
    town.check_on_page(layer := town.predict(), 25)
    with transaction(layer, writes=True) as file:
        file.execute("ALTER TABLE detections ADD note TEXT")
        file.execute("UPDATE detections SET note = 'seen ' || fid")
    before = checked_ground(layer)
    town.predict(score_thr=0.05)  # which finds the faint cars too
    counts = mmrs.count(layer)
    car = counts["classes"]["car"]
    assert checked_ground(layer) == before and counts["plots"]["random"] == 25
    assert car["detected"] == len(town.centres)
    assert car["estimate"] == pytest.approx(len(town.cars), rel=0.15)
    notes = geopandas.read_file(layer, layer="detections").note
    assert notes.notna().sum() > len(before[1]) and notes.dropna().is_unique


def test_plots_that_the_model_learned_become_known_ground_and_no_sample(town):
    town.check_on_page(layer := town.predict(), 25)
    seen = mmrs.count(layer)["classes"]["car"]["seen"]
    town.predict(trained_on=[content_digest(town.folder / "town.tif")])
    counts = mmrs.count(layer)
    assert (counts["plots"]["checked"], counts["plots"]["random"]) == (25, 0)
    assert counts["classes"]["car"]["seen"] == seen and counts["classes"]["car"]["high"] is None
    town.check_on_page(layer, 99)
    car = mmrs.count(layer)["classes"]["car"]
    assert car["low"] == car["high"] == len(town.cars)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("classes", "nobody checked it for 'van'"),
        ("image", "this job lacks"),
        ("area", "did not search their ground"),
    ],
)
def test_what_would_be_lost_is_refused_even_with_overwrite(town, change, cause):
    town.check_on_page(layer := town.predict(), 12)
    before = layer.read_bytes()
    options = {"classes": ("car", "van")} if change == "classes" else {}
    if change == "area":
        options["aoi"] = town.write_areas(corner=shapely.box(0, 0, 80, 80))
    scene = town.write("half.tif", right=360) if change == "image" else town.folder / "town.tif"
    with pytest.raises(mmrs.UserError, match=rf"checked plots with \d+ objects.*{cause}"):
        town.predict(scene, overwrite=True, **options)
    assert layer.read_bytes() == before


def test_edits_outside_checked_ground_are_dropped_only_on_request(town):
    town.check_on_page(layer := town.predict(), 5)
    town.correct_in_gis(layer, town.on_map(shapely.box(0, 0, 720, 560)))
    before = checked_ground(layer)
    with pytest.raises(mmrs.UserError, match="edits outside checked ground, which would be lost"):
        town.predict()
    town.predict(overwrite=True)
    assert checked_ground(layer) == before


@pytest.mark.parametrize("seed", range(5))
def test_no_sequence_of_steps_loses_or_invents_a_check(town, seed):
    rng, scene = np.random.default_rng(seed), town.write()
    town.check_on_page(layer := town.predict(scene), 3)

    def check_in_gis():
        mmrs.count(layer, draw=2)
        plots = geopandas.read_file(layer, layer="plots")
        town.tick_in_gis(layer, plots.number[plots.checked == 0].tolist())

    def check_by_choice():
        corner = rng.integers(0, 32, 2) * 14 + 4  # between the rows of cars
        shape = town.on_map(shapely.box(*corner, *corner + 98))
        town.correct_in_gis(layer, shape)
        chosen = geopandas.GeoDataFrame({"checked": [True], "geometry": [shape]}, crs=32631)
        chosen.to_file(layer, layer="plots", mode="a")

    def add_notes():
        found = geopandas.read_file(layer, layer="detections")
        found.assign(note=rng.choice(["red", "blue", None], len(found))).to_file(
            layer, layer="detections"
        )

    def filter_elsewhere():
        found = geopandas.read_file(layer, layer="detections")
        plots = geopandas.read_file(layer, layer="plots")
        is_checked = found.intersects(plots[plots.checked == 1].union_all())
        found[is_checked | (rng.random(len(found)) < 0.8)].to_file(layer, layer="detections")

    def predict_again():
        learned = [content_digest(scene)] if rng.random() < 0.4 else []
        town.predict(scene, overwrite=True, score_thr=rng.choice([0.05, 0.3]), trained_on=learned)

    checking = [check_in_gis, check_by_choice, lambda: town.check_on_page(layer, 2), add_notes]
    for step in [
        *rng.choice([*checking, filter_elsewhere, predict_again, predict_again], 7),
        predict_again,
    ]:
        area, objects = checked_ground(layer)
        step()
        if step in checking:
            assert checked_ground(layer)[0] >= area
        else:
            assert checked_ground(layer) == (area, objects)
    _, objects = checked_ground(layer)
    cars = {(point.x, point.y) for point in town.on_map(shapely.points(town.cars))}
    assert {row[:2] for row in objects} <= cars and len({row[:2] for row in objects}) == len(
        objects
    )
    town.check_on_page(layer, 99)
    car = mmrs.count(layer)["classes"]["car"]
    assert car["low"] == car["high"] == len(town.cars)
    scenes = {record.cut_from for record in read_dataset(layer).all_records}
    assert sum(len(scene.boxes) for scene in scenes) == len(town.cars)
