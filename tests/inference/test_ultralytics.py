"""Generated graphs, with the inputs, outputs and metadata of those that Ultralytics exports."""

import math
import pickle
import zipfile

import cv2
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

import mmrs
from mmrs import Detector, UserError
from mmrs.cli import main
from mmrs.inference.backends.onnx_file import OnnxFile
from mmrs.inference.backends.onnx_runtime import OnnxBackend

CELL, WIDTH, HEIGHT, ANGLE = 16, 12, 6, 0.5
NAMES = {0: "small vehicle", 1: "pilot's boat"}


class Graph:
    def __init__(self):
        self.nodes, self.constants = [], []

    def __call__(self, operator, *inputs, outputs=1, **attributes):
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        made = [f"n{len(self.nodes)}_{number}" for number in range(outputs)]
        self.nodes.append(helper.make_node(operator, names, made, **attributes))
        return made[0] if outputs == 1 else made

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def save(self, path, output, shape, kind=TensorProto.FLOAT, **metadata):
        self.nodes.append(helper.make_node("Cast", [output], ["output0"], to=kind))
        ends = [("images", shape), ("output0", None)]
        inputs, outputs = ([helper.make_tensor_value_info(n, kind, s)] for n, s in ends)
        graph = helper.make_graph(self.nodes, "generated", inputs, outputs, self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        usual = {"license": "AGPL-3.0", "stride": 32, "imgsz": [128, 128], "names": NAMES}
        helper.set_model_props(model, {k: str(v) for k, v in (usual | metadata).items()})
        onnx.save(model, path)
        return path


def write_model(path, task="detect", places=0, shape=(1, 3, 128, 128), **more):
    """A cell scores its mean red for the first class, and its mean green less that for the second.

    With `places`, it lists so many of the best.
    """
    op, cell = Graph(), {"kernel_shape": [CELL] * 2, "strides": [CELL] * 2}
    means = op("AveragePool", op("Cast", "images", to=TensorProto.FLOAT), **cell)
    red, green = (op("Gather", means, [band % shape[1]], axis=1) for band in (0, 1))
    ones = op("Add", op("Mul", red, 0.0), 1.0)
    x, y = (op("Mul", op("Sub", op("CumSum", ones, a), 0.5), float(CELL)) for a in (3, 2))
    box = [x, y, op("Mul", ones, float(WIDTH)), op("Mul", ones, float(HEIGHT))]
    if places and task == "detect":
        box = [op(step, *pair) for step in ("Sub", "Add") for pair in ((x, 6.0), (y, 3.0))]
    # Grey padding scores nothing.
    scores = [op("Relu", op("Sub", op("Mul", red, 2.0), 1.0)), op("Relu", op("Sub", green, red))]
    if places:
        scores = [op("Max", *scores), op("Cast", op("Less", *scores), to=TensorProto.FLOAT)]
    angle = [op("Mul", ones, ANGLE)] if task == "obb" else []
    output = op("Reshape", op("Concat", *box, *scores, *angle, axis=1), [0, 0, -1])
    if places:
        rows = op("Transpose", output, perm=[0, 2, 1])
        best = op("TopK", op("Slice", rows, [4], [5], [2]), [places], outputs=2, axis=1)[1]
        parts = [
            op(
                "GatherElements",
                op("Slice", rows, [a], [b], [2]),
                op("Expand", best, [b - a]),
                axis=1,
            )
            for a, b in ((0, 4), (4, 6 + len(angle)))
        ]
        output = op("Concat", *parts, axis=2)
    return op.save(path, output, shape, task=task, **more)


def painted(width, height, red=(), green=()):
    image = np.random.default_rng(0).integers(20, 30, (height, width, 3), np.uint8)
    for cells, colour in ((red, (255, 200, 200)), (green, (0, 204, 0))):
        for x, y in cells:
            image[y * CELL : (y + 1) * CELL, x * CELL : (x + 1) * CELL] = colour
    return image


def cells_of(found):
    return sorted(map(tuple, (found.centres / CELL - 0.5).round(2).tolist()))


FORMS = {
    "dense": {},
    "end to end": {"places": 20, "end2end": True},
    "own NMS": {"places": 20, "args": {"nms": True}},
    "listed, and too old to say so": {"places": 20},
    "dynamic": {"shape": ("batch", 3, "height", "width")},
    "dynamic and listed": {"shape": ("batch", 3, "height", "width"), "places": 10},
    "a batch of three": {"shape": (3, 3, 128, 128)},
    "oblong": {"shape": (1, 3, 96, 128)},
    "half precision": {"kind": TensorProto.FLOAT16},
}


@pytest.mark.parametrize("runtime", ["openvino", "onnxruntime"])
@pytest.mark.parametrize("task", ["detect", "obb"])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.slow
def test_every_form_of_export_gives_the_same_boxes(tmp_path, form, task, runtime):
    model = write_model(tmp_path / "model", task, **FORMS[form])
    if runtime == "onnxruntime":
        pytest.importorskip(runtime)
        model = OnnxBackend(OnnxFile.read(model))
    found = Detector(model)(painted(128, 96, red=[(6, 1)], green=[(2, 4)]))
    assert found.names.tolist() == list(NAMES.values())
    assert found.scores == pytest.approx([1, 0.8], abs=1e-3)
    degrees = math.degrees(ANGLE) if task == "obb" else 0
    for corners, centre in zip(found.corners, [(104, 24), (40, 72)], strict=True):
        expected = cv2.boxPoints((centre, (WIDTH, HEIGHT), degrees))
        assert np.linalg.norm(corners[:, None] - expected, axis=2).min(0).max() < 0.01


def test_a_model_of_one_band_is_given_grey(tmp_path):
    detector = Detector(write_model(tmp_path / "m.onnx", shape=(1, 1, 128, 128)))
    (score,) = detector(painted(128, 128, red=[(1, 1)])).scores
    assert score == pytest.approx(2 * (0.299 * 255 + 0.701 * 200) / 255 - 1, abs=0.005)


@pytest.mark.parametrize("shape", [(1, 3, 128, 128), (2, 3, 96, 128), (1, 3, 128, 96)])
def test_a_large_image_is_tiled_at_its_own_scale(tmp_path, shape):
    detector = Detector(write_model(tmp_path / "m.onnx", shape=shape), overlap=32)
    red = [(0, 0), (7, 6), (12, 3), (19, 19)]
    side = [32 + 96 * 3 if side == 128 else 32 + 64 * 5 for side in shape[2:]]  # on whole cells
    assert cells_of(detector(painted(side[1], side[0], red))) == red


def test_a_small_photo_is_enlarged_and_a_small_map_is_not(tmp_path, write_scene):
    detector, image = Detector(write_model(tmp_path / "m.onnx")), painted(64, 64, [(1, 2)])
    assert detector(image).objects.boxes.sides.tolist() == [[WIDTH / 2, HEIGHT / 2]] * 4
    assert detector(write_scene(values=image)).objects.boxes.sides.tolist() == [[WIDTH, HEIGHT]]


@pytest.mark.parametrize("task", ["detect", "obb"])
def test_a_crowd_is_not_cut_to_the_length_of_the_list(tmp_path, task):
    crowd = np.argwhere(np.random.default_rng(0).random((8, 8)) < 0.7).tolist()
    model = write_model(tmp_path / "m.onnx", task, places=12, end2end=True)
    assert cells_of(Detector(model)(painted(128, 128, crowd))) == list(map(tuple, crowd))


def upright_iou(a, b):
    low = np.maximum(a[:2] - a[2:4] / 2, b[:2] - b[2:4] / 2)
    high = np.minimum(a[:2] + a[2:4] / 2, b[:2] + b[2:4] / 2)
    shared = (high - low).clip(min=0).prod()
    return shared / (a[2] * a[3] + b[2] * b[3] - shared)


def prob_iou(a, b):
    def covariance(box):
        cos, sin = math.cos(box[-1]), math.sin(box[-1])
        turn = np.array([[cos, -sin], [sin, cos]])
        return turn @ np.diag(box[2:4] ** 2 / 12) @ turn.T

    mean, gap, det = (covariance(a) + covariance(b)) / 2, a[:2] - b[:2], np.linalg.det
    distance = gap @ np.linalg.solve(mean, gap) / 8
    distance += math.log(det(mean) / math.sqrt(det(covariance(a)) * det(covariance(b)))) / 2
    return 1 - math.sqrt(1 - math.exp(-distance))


@pytest.mark.parametrize("task", ["detect", "obb"])
@pytest.mark.parametrize("seed", range(2))
def test_suppression_follows_ultralytics_rules(tmp_path, task, seed):
    """Greedy for upright boxes. A rotated box falls to any better one, even if that fell too."""
    rng = np.random.default_rng(seed)
    objects = rng.uniform([40, 40, 8, 8, 0, 0, -1], [88, 88, 40, 20, 0, 0, 2], (8, 7))
    rows = np.repeat(objects, 15, 0) + rng.normal(0, [1.5, 1.5, 1, 1, 0, 0, 0.15], (120, 7))
    rows[:, 4:6] = rng.random((120, 2))
    op = Graph()
    output = rows.T[None, : 7 if task == "obb" else 6]
    output = op("Add", op("Mul", op("ReduceMax", "images", keepdims=0), 0.0), output)
    model = op.save(tmp_path / "m.onnx", output, (1, 3, 128, 128), task=task)

    overlap, kept, seen = prob_iou if task == "obb" else upright_iou, [], []
    for row in sorted(rows, key=lambda row: -row[4:6].max()):
        rivals = (
            r for r in (seen if task == "obb" else kept) if r[4:6].argmax() == row[4:6].argmax()
        )
        if row[4:6].max() > 0.25 and all(overlap(row, rival) <= 0.7 for rival in rivals):
            kept.append(row)
        seen.append(row)
    found = Detector(model, for_scoring=True)(painted(128, 128))
    assert 16 < len(kept) < 100
    assert found.centres == pytest.approx(np.array(kept)[:, :2], abs=1e-3)


def test_the_commands_take_it_and_pass_on_its_licence(tmp_path, write_scene, capsys):
    model, image = write_model(tmp_path / "m.onnx", "obb"), painted(128, 128, [(1, 1), (5, 2)])
    assert main(["info", str(model)]) == 0
    said = capsys.readouterr().out
    assert "small vehicle, pilot's boat" in said and "AGPL-3.0" in said and "rotated" in said

    layer = tmp_path / "found.gpkg"
    assert main(["predict", str(model), str(write_scene(values=image)), "--out", str(layer)]) == 0
    assert "AGPL-3.0" in capsys.readouterr().err
    assert mmrs.count(layer)["classes"]["small vehicle"]["detected"] == 2

    for split in ("train", "val", "test"):
        for kind in ("images", "labels"):
            (tmp_path / "data" / kind / split).mkdir(parents=True)
        Image.fromarray(image).save(tmp_path / f"data/images/{split}/{split}.png")
        boxes = [
            ((x, y), (WIDTH, HEIGHT), math.degrees(ANGLE))
            for x, y in ((24, 24), (88, 40), (99, 99))
        ]
        lines = [" ".join(map(str, [0, *cv2.boxPoints(box).ravel() / 128])) for box in boxes]
        (tmp_path / f"data/labels/{split}/{split}.txt").write_text("\n".join(lines))
    (tmp_path / "data/classes.txt").write_text("small vehicle\n")
    scores = mmrs.test(model, data=tmp_path / "data")
    assert scores["AP"] == pytest.approx(2 / 3, abs=0.01)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task": "segment"}, "for the task 'segment'"),
        ({"task": "pose"}, "for the task 'pose'"),
        ({"task": "classify"}, "for the task 'classify'"),
        ({"head": "RTDETRDecoder"}, "RT-DETR"),
        ({"shape": (1, 10, 128, 128)}, "reads 10 bands"),
        ({"names": "dict(enumerate('ab'))"}, "description is damaged"),
        ({"names": {1: "a"}}, "description is damaged"),
        ({"names": {}}, "description is damaged"),
        ({"stride": "'wide'"}, "description is damaged"),
        ({"names": dict(enumerate("abcde"))}, "does not hold boxes of the 5 classes"),
    ],
)
def test_what_cannot_be_run_is_refused(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        Detector(write_model(tmp_path / "m.onnx", **changes))(painted(128, 128))


@pytest.mark.parametrize("command", ["predict", "test", "info"])
def test_a_checkpoint_is_known_by_its_content_and_told_how_to_export(tmp_path, capsys, command):
    import torch

    torch.save({"model": math.hypot}, tmp_path / "plain.pt")
    model = tmp_path / "my model.onnx"
    with zipfile.ZipFile(tmp_path / "plain.pt") as plain, zipfile.ZipFile(model, "w") as theirs:
        named = pickle.GLOBAL + b"math\nhypot", pickle.GLOBAL + b"ultralytics.nn.tasks\nOBBModel"
        for name in plain.namelist():
            theirs.writestr(name, plain.read(name).replace(*named))
    more = {"predict": [str(tmp_path), "--out", str(tmp_path / "o.csv")]}.get(command, [])
    assert main([command, str(model), *more]) == 1
    assert f"yolo export model='{model}' format=onnx" in capsys.readouterr().err
