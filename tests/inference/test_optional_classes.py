"""Classes that a model reports only on request, one of which is a kind of another."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from mmrs import Detector, UserError, predict_files
from mmrs.cli import main
from mmrs.imagery import Imagery
from mmrs.inference.backends.onnx_file import OnnxFile
from mmrs.models.card import ModelCard

TEST_CFG = {"multi_label": True, "nms_pre": 100, "max_per_img": 100, "score_thr": 0.001}
CARD = ModelCard(
    ("vehicle", "boat", "large vehicle", "tree"),
    128,
    "crop",
    {"test_cfg": TEST_CFG | {"nms": {"iou_threshold": 0.55}}},
    thresholds=[0.45, 0.45, 0.5, 0.2],
    optional=["large vehicle", "tree"],
    kind_of={"large vehicle": "vehicle"},
)
# The left edge of a box of 10 px, and its scores.
CANDIDATES = [
    (0, [0.9, 0, 0.1, 0]),  # a car
    (15, [0.9, 0, 0.6, 0]),  # a bus
    (30, [0.6, 0, 0.9, 0]),  # a bus that is more surely large
    (45, [0.46, 0, 0.48, 0]),  # a van, which is not quite large
    (60, [0.9, 0.7, 0.6, 0]),  # a lorry that looks like a boat
    (75, [0.9, 0, 0.1, 0]),  # a bus, whose two classes peak on different boxes
    (77.5, [0.3, 0, 0.7, 0]),
    (95, [0.5, 0, 0, 0.8]),  # a bush that looks like a car
    (110, [0, 0, 0.7, 0]),  # a tractor, which only the one class finds
]
DEFAULT = dict.fromkeys((0, 15, 30, 45, 60, 75, 95), "vehicle")
LARGE = dict.fromkeys((15, 30, 60, 77.5, 110), "large vehicle")


def write_model(path, card=CARD):
    outputs = {
        "boxes": [[x, 59, x + 10, 69] for x, _ in CANDIDATES],
        "scores": [scores for _, scores in CANDIDATES],
    }
    values = {name: numpy_helper.from_array(np.float32([rows])) for name, rows in outputs.items()}
    graph = helper.make_graph(
        [helper.make_node("Constant", [], [name], value=value) for name, value in values.items()],
        "generated",
        [helper.make_tensor_value_info("images", TensorProto.UINT8, [1, 128, 128, 3])],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in values],
    )
    model = helper.make_model(graph, opset_imports=[onnx.OperatorSetIdProto(version=17)])
    path.write_bytes(OnnxFile("", model.SerializeToString(), card).to_bytes())
    return path


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model.onnx")


@pytest.fixture
def scene(write_scene, pixels):
    return write_scene(values=pixels[:128, :128])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, DEFAULT),
        ({"classes": ["vehicle"]}, DEFAULT),
        ({"classes": ["large vehicle"]}, LARGE),
        ({"classes": ["vehicle", "large vehicle"]}, LARGE | dict.fromkeys((0, 45, 95), "vehicle")),
        ({"classes": ["tree"]}, {95: "tree"}),
        ({"classes": ["vehicle", "tree"]}, DEFAULT | {95: "tree"}),
        ({"classes": ["bus"], "rename": {"large vehicle": "bus"}}, dict.fromkeys(LARGE, "bus")),
        ({"classes": ["thing"], "rename": {"*": "thing"}}, dict.fromkeys(DEFAULT, "thing")),
    ],
)
def test_each_object_has_one_of_the_classes_asked_for(model, scene, tmp_path, options, expected):
    detector = Detector(model, **options)
    found = detector(scene)
    assert sorted(zip(found.boxes[:, 0], found.names, strict=True)) == sorted(expected.items())
    assert (np.diff(found.scores) <= 0).all()
    counts = predict_files(detector, scene, tmp_path / "found.gpkg", preview=False).counts
    assert {name: count for name, count in counts.items() if count} == found.counts


def test_by_default_it_is_as_if_the_model_lacked_them(model, scene):
    detector = Detector(model)
    assert detector.classes == ("vehicle", "boat")
    detector.keeps_low_confidence, detector.thresholds[0] = True, 0.55
    prepared = detector.prepare(scene)
    with prepared.scene:
        ((view,),) = detector.view(prepared.read())
    assert view.found[view.found.ignored].boxes.envelopes[:, 0].tolist() == [95, 45]
    assert Detector(detector.backend, classes=["tree"])(scene).counts == {"tree": 1}


def test_they_let_no_coarser_scene_through(tmp_path, scene):
    coarsest = {"vehicle": 0.02, "boat": 0.02, "tree": 1}
    card = replace(CARD, imagery=Imagery(gsd=0.01, coarsest_gsd=0.02), coarsest=coarsest)
    model = write_model(tmp_path / "model.onnx", card)
    with pytest.raises(UserError, match="too coarse"):
        Detector(model)(scene)
    assert Detector(model, classes=["tree"])(scene).classes == ("tree",)


def test_the_card_names_them_and_predict_only_those_asked_for(model, scene, tmp_path, capsys):
    assert main(["info", str(model)]) == 0
    said = capsys.readouterr().out
    assert "vehicle, boat\nOn request  large vehicle (otherwise a vehicle), tree" in said
    assert "0.2 for tree" in said
    assert main(["predict", str(model), str(scene), "--out", str(tmp_path / "a.csv")]) == 0
    assert "Keeping scores above 0.45\n" in capsys.readouterr().err


@pytest.mark.parametrize(
    "damage", [{"optional": ["bus"]}, {"optional": CARD.classes}, {"kind_of": {"tree": "plant"}}]
)
def test_a_card_may_name_only_its_own_classes(damage):
    with pytest.raises(UserError, match="damaged"):
        ModelCard.from_dict(CARD.to_dict() | damage)
