"""From no model to an estimate, and rotated labels through the whole loop, in the browser."""

import geopandas
import numpy as np
import pytest
import shapely

import mmrs
from mmrs.geometry import Boxes, Objects
from mmrs.inference.job.progress import Listener
from mmrs.inference.job.without_model import write_empty_layer
from mmrs.quick.scoring import pair_by_centres

pytestmark = pytest.mark.slow


def correct(tab, truth):
    """Make the open plot right with the mouse, and return the clicks that it took."""
    box = np.reshape(tab.server.session.step()["plot"]["box"], (2, 2))
    places = Boxes(
        ((truth.boxes.envelopes.reshape(-1, 2, 2) - box[0]) / np.ptp(box, axis=0)).reshape(-1, 4)
    )
    places = places[((places.centres > 0) & (places.centres < 1)).all(1)]
    shown = Boxes.of([bounds for _, bounds in tab.shown()])
    pairs = pair_by_centres(*(Objects.of(100 * each.values) for each in (shown, places)))
    missed = np.delete(places.centres, pairs[pairs >= 0], 0)
    for centre in (*shown.centres[pairs < 0], *missed):
        tab.click(centre)
    tab.confirm()
    return len(missed) + (pairs < 0).sum()


def test_from_no_model_to_an_estimate(orchard, tmp_path, start_server, open_tab):
    scene, layer = orchard(0, 1344, kinds=1), tmp_path / "circles.gpkg"
    scene.write(tmp_path / "scene.tif")
    write_empty_layer([tmp_path / "scene.tif"], layer, ["circle"], Listener(), 22.4, point_size=7)
    (server := start_server(layer)).session.begin_learning()
    tab = open_tab(server)
    tab.says("#learning", "Mark the objects in a plot or two")
    correct(tab, scene.objects)
    tab.page.wait_for_selector(".kept")  # the second plot gets its marks as soon as there is a head
    for _ in range(2):
        tab.settle()
        correct(tab, scene.objects)
        server.session.assistant.learning.wait()
    tab.says("#learning", "Learned")
    assert tab.shown() and correct(tab, scene.objects) <= 1

    tab.use("#map")
    tab.says("#message", "The map is saved")
    server.session.assistant.learning.close()  # which would only slow the test from here on
    clicks = 0
    while (row := mmrs.count(layer)["classes"]["circle"])["low"] is None:
        tab.settle()
        if tab.locator("body").get_attribute("data-mode") == "screen":
            for tile in tab.locator("#screen button:enabled").all():
                tile.click()
            tab.confirm()
        else:
            clicks += correct(tab, scene.objects)
    assert clicks < 10 and row["low"] <= len(scene.objects) <= row["high"]
    tab.says("#estimate", f"{row['estimate']:,}")
    assert (tmp_path / "circles.quick.onnx").is_file()


def test_rotated_labels_go_through_train_predict_and_review(
    harbours, tmp_path, open_tab, brief_ending
):
    trained = mmrs.train(data=harbours, epochs=8, imgsz=96, work_dir=tmp_path, export=False)
    assert trained.card.boxes == "rotated"
    images = [record.path for record in mmrs.read_dataset(harbours).records("val")]
    layer = mmrs.predict_files(mmrs.Detector(trained.last), images, tmp_path / "a.gpkg").out
    found = geopandas.read_file(layer, layer="detections")
    assert (found.area < 0.8 * found.envelope.area).any()
    tab = open_tab(layer)
    while not tab.shown():
        tab.confirm()
    tab.click(Boxes.of(tab.shown()[0][1]).centres[0])
    tab.confirm()
    kept = geopandas.read_file(layer, layer="detections")
    assert len(kept) == len(found) - 1
    assert set(shapely.to_wkb(kept.geometry.values)) < set(shapely.to_wkb(found.geometry.values))
    assert all(
        record.corners is not None
        for record in mmrs.read_dataset(layer).all_records
        if len(record.boxes)
    )
