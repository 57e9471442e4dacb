"""`mmrs train --data` on a few objects of a new kind, which begins as the quick learner."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import shapely.affinity
import torch

import mmrs
from mmrs.engine.loops.quick_start import take_head
from mmrs.engine.plan.run import plan_run
from mmrs.engine.runner import Runner
from mmrs.geometry import Boxes
from mmrs.models import zoo
from mmrs.models.checkpoints import describe_model, read_checkpoint
from mmrs.models.detector import build_detector
from mmrs.models.transfer import load_matching
from mmrs.quick.features import FrozenNetwork
from mmrs.quick.head import Head
from mmrs.quick.scoring import Hits
from mmrs.settings import load_config, model_settings, run_options
from mmrs.settings.loading import read_config

pytestmark = pytest.mark.slow


def write(orchard, folder, side=256, change=lambda labels: labels):
    for split, seeds in (("train", range(4)), ("val", [8])):
        labels = [
            orchard(seed, side).write(folder / split / f"{'abcdefghi'[seed]}.tif", east=1000 * seed)
            for seed in seeds
        ]
        change(pd.concat(labels)).to_file(folder / split / "labels.gpkg")
    return folder


@pytest.fixture(scope="module")
def data(orchard, tmp_path_factory):
    return write(orchard, tmp_path_factory.mktemp("small") / "orchards")


@pytest.fixture(scope="module")
def run(data):
    return mmrs.train(data=data, epochs=2, imgsz=256, work_dir=data.parent / "run")


@pytest.fixture(scope="module")
def detector():
    model = build_detector(model_settings(read_config("own_data_small"), 2)).eval()
    load_matching(model, read_checkpoint(zoo.located("overhead")).state_dict, "overhead")
    return model


def head_of(data, tmp_path, **options):
    plan = plan_run(None, run_options(data, work_dir=tmp_path / "run") | options)
    return plan.cfg.model.bbox_head.type


def test_the_network_begins_with_the_quick_heads_own_scores(detector, orchard):
    network, rng, pixels = FrozenNetwork.open(), np.random.default_rng(0), orchard(0).pixels[:128]
    exact = FrozenNetwork(type(network.file)(**{**vars(network.file), "checked": ()}))
    shapes = (sum(network.channels), 96), (96,), (96, 6), (6,)
    head = Head(*(rng.normal(0, 0.05, shape).astype(np.float32) for shape in shapes))
    _, scores = head.peaks(exact.maps(pixels))

    take_head(detector, head)
    batch = {"inputs": torch.from_numpy(pixels)[None].permute(0, 3, 1, 2)}
    with torch.no_grad():
        outputs = detector(detector.data_preprocessor(batch)["inputs"], mode="tensor")
    ours, plain = detector.bbox_head.decode(outputs)[1][0], outputs[1][0][0].flatten(1).T.sigmoid()
    is_peak = torch.isclose(ours, plain, rtol=1e-6, atol=0).all(1)
    assert is_peak.sum() == len(scores) > 20
    np.testing.assert_allclose(ours[is_peak], scores, atol=0.01)


def test_it_begins_with_the_starters_own_boxes(detector):
    whole = build_detector(model_settings(read_config("own_data"), 3)).eval()
    whole.load_state_dict(read_checkpoint(zoo.located("overhead")).state_dict)
    inputs = torch.rand(1, 3, 96, 128, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        torch.testing.assert_close(*(m(inputs, mode="tensor")[0][0] for m in (detector, whole)))


def test_the_loss_leads_each_image_to_its_own_objects(detector):
    targets = torch.tensor([[0, 1, 10, 20, 50, 44], [2, 0, 60, 8, 84, 56], [2, 1, 4, 4, 36, 30.0]])
    boxes, logits = (torch.zeros(3, n, 16, 24, requires_grad=True) for n in (4, 2))
    optimizer, head = torch.optim.Adam([boxes, logits], 0.2, eps=1e-12), detector.bbox_head
    for step in range(150):
        optimizer.zero_grad()
        sum(head.loss(([boxes], [logits]), targets).values()).backward()
        optimizer.param_groups[0]["lr"] = 0.2 * (1 - step / 150)
        optimizer.step()
    found, scores = head.decode(([boxes.detach()], [logits.detach()]))
    assert not (scores[1] > 0.1).any() and not (scores[0, :, 0] > 0.1).any()
    for image, label, *box in targets.tolist():
        sure = found[int(image)][scores[int(image), :, int(label)] > 0.55]
        assert Boxes.of([box]).overlap(Boxes(sure.numpy())).min() > 0.85


def test_two_steps_already_find_both_classes_and_leave_the_statistics_alone(run, orchard, tmp_path):
    scene = orchard(20, 700)
    scene.write(tmp_path / "new.tif")
    for model in (run.best, run.exported.path):
        found = mmrs.Detector(model)(tmp_path / "new.tif").objects
        assert Hits.of(found, scene.objects).f1() > 0.9
        assert np.median(scene.objects.boxes.overlap(found.boxes).max(1)) > 0.7
    start, end = (read_checkpoint(p).state_dict for p in (zoo.located("overhead"), run.last))
    moved = {name for name in end if name in start and not torch.equal(start[name], end[name])}
    assert any(name.startswith("backbone") for name in moved)
    assert not any("running" in name for name in moved)


def test_it_resumes_to_the_weights_of_an_unbroken_run(run, data, tmp_path, monkeypatch):
    plan = plan_run(None, run_options(data, epochs=2, imgsz=256, work_dir=tmp_path))
    loop = Runner.from_plan(plan).train_loop
    run_epoch = loop.run_epoch
    monkeypatch.setattr(loop, "run_epoch", lambda: 1 / 0 if loop.epoch else run_epoch())
    with pytest.raises(ZeroDivisionError):
        loop.runner.train()
    resumed = mmrs.train(data=data, work_dir=tmp_path, resume=True, export=False)
    torch.testing.assert_close(*(read_checkpoint(r.last).state_dict for r in (resumed, run)))


def as_vehicles(labels):
    return labels.replace({"class": {"circle": "vehicle"}})


def turned(labels):
    return labels.set_geometry(labels.scale(1, 0.4).rotate(30))


@pytest.mark.parametrize("other", [{"side": 560}, {"change": as_vehicles}, {"change": turned}])
def test_many_objects_known_classes_and_rotated_boxes_get_the_whole_network(
    other, orchard, tmp_path
):
    assert head_of(write(orchard, tmp_path / "data", **other), tmp_path) == "AnchorFreeHead"


def test_neighbours_whose_boxes_overlap_are_not_suppressed(orchard, tmp_path):
    def in_pairs(labels):  # of IoU 0.46
        shifted = [shapely.affinity.translate(box, 0.37 * box.area**0.5) for box in labels.geometry]
        return pd.concat([labels, labels.set_geometry(shifted, crs=labels.crs)])

    data = write(orchard, tmp_path / "data", change=in_pairs)
    card = plan_run(None, run_options(data, work_dir=tmp_path / "run")).card
    assert card.model["bbox_head"]["type"] == "HeatmapHead"
    assert 0.5 < card.test_cfg["nms"]["iou_threshold"] < 0.6


def test_a_users_own_optimiser_or_no_weights_gets_the_whole_network(data, tmp_path):
    assert head_of(data, tmp_path) == "HeatmapHead"
    for options in ({"weights": "none"}, {"optim_wrapper.optimizer.lr": 0.01}):
        assert head_of(data, tmp_path, **options) == "AnchorFreeHead"


@pytest.mark.parametrize(
    "other, head",
    [
        ({}, "HeatmapHead"),
        ({"side": 560}, "AnchorFreeHead"),
        ({"change": turned}, "AnchorFreeHead"),
    ],
)
def test_its_weights_start_a_run_of_any_kind(run, other, head, orchard, tmp_path):
    data = write(orchard, tmp_path / "data", **other)
    again = mmrs.train(
        data=data, weights=run.best, epochs=1, work_dir=tmp_path / "run", export=False
    )
    card = read_checkpoint(again.last).card
    assert (card.model["bbox_head"]["type"], card.started_from) == (head, "overhead")
    assert "change" in other or again.scores["AP50"] > 0.7


@pytest.fixture(scope="module")
def top_down_starter(tmp_path_factory):
    """With the network that tools/starter trains. What the shipped starter lacks is random."""
    shipped, folder = read_checkpoint("overhead"), tmp_path_factory.mktemp("top_down")
    parts = "models/mhldet_top_down", "datasets/simd", "recipes/plus"
    (folder / "a.py").write_text(f"_base_ = {[f'mmrs::_base_/{part}.py' for part in parts]}")
    settings = model_settings(load_config(folder / "a.py"), len(shipped.card.classes))
    torch.manual_seed(0)
    load_matching(model := build_detector(settings).eval(), shipped.state_dict, "overhead")
    boxes = model.bbox_head.head_module.box_preds[0]
    # Its boxes lie on their cells, and have about an object's size, so that NMS merges them.
    boxes.weight.data *= 0.05
    boxes.bias.data = torch.tensor([0, 0, 2.0, 2.0])
    card = replace(shipped.card, model=describe_model(settings))
    replace(shipped, card=card, state_dict=model.state_dict()).save(folder / "starter.pth")
    return model, folder / "starter.pth"


@pytest.mark.parametrize("side, neck", [(256, "QuickTopDownNeck"), (560, "TopDownNeck")])
def test_a_top_down_starter_is_tuned_in_its_own_network(
    top_down_starter, side, neck, orchard, tmp_path
):
    (starter, path), data = top_down_starter, write(orchard, tmp_path / "data", side)
    plan = plan_run(None, run_options(data, weights=path, work_dir=tmp_path / "run"))
    assert plan.cfg.model.neck.type == neck
    model = build_detector(model_settings(plan.cfg, starter.num_classes)).eval()
    load_matching(model, starter.state_dict(), "starter")
    inputs = torch.rand(1, 3, 96, 128, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        torch.testing.assert_close(*(m(inputs, mode="tensor")[0] for m in (model, starter)))


def test_a_small_job_from_a_top_down_starter_learns_and_hands_its_network_on(
    top_down_starter, data, orchard, tmp_path
):
    run = mmrs.train(
        data=data, weights=top_down_starter[1], epochs=1, imgsz=256, work_dir=tmp_path / "run"
    )
    scene = orchard(20, 700)
    scene.write(tmp_path / "new.tif")
    found = mmrs.Detector(run.exported.path)(tmp_path / "new.tif").objects
    assert Hits.of(found, scene.objects).f1() > 0.9
    for side, neck in ((256, "QuickTopDownNeck"), (560, "TopDownNeck")):
        more = write(orchard, tmp_path / f"more{side}", side)
        plan = plan_run(None, run_options(more, weights=run.best, work_dir=tmp_path / "next"))
        assert plan.cfg.model.neck.type == neck
