"""A head on its starter's layers, as an ordinary exported model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from mmrs.imagery import Imagery
from mmrs.inference.backends.onnx_file import FP32, OnnxFile
from mmrs.models.card import QUICK_HEAD, ModelCard
from mmrs.models.heatmap import OBJECT_SIDE, STRIDE
from mmrs.quick.examples import Example
from mmrs.quick.features import FrozenNetwork
from mmrs.quick.head import LOG_SIDE_UNIT, MOST_LOG_SIDE, OFFSET_UNIT, Head
from mmrs.quick.learner import Learned

_TILE = 1024
_PREFIX = "/quick/"


def as_model(
    network: FrozenNetwork,
    learned: Learned,
    examples: Sequence[Example],
    classes: Sequence[str],
    imagery: Imagery,
    point_size: float | None,
    training: dict[str, Any],
) -> OnnxFile:
    """Return a model with a card, which takes over the starter's terms."""
    sides = np.concatenate([example.objects.boxes.sides for example in examples])
    start = network.file
    card = ModelCard(
        tuple(classes),
        _TILE,
        "crop",
        {"type": QUICK_HEAD, "test_cfg": learned.test_cfg},
        imagery=imagery,
        object_side=float(np.median(np.sqrt(sides.prod(1)))),
        large_side=float(np.percentile(sides.max(1), 99)),
        thresholds=learned.thresholds.tolist(),
        point_size=point_size,
        started_from=start.card.started_from,
        terms=start.card.terms,
    )
    trained_on = sorted({*start.training.get("trained_on", ()), *training["trained_on"]})
    return replace(
        start,
        content=_with_head(network, learned.head),
        card=card,
        training={**training, "trained_on": trained_on},
        # The head and its thresholds were fitted to the features of this precision.
        checked=() if network.precision == FP32 else (network.precision,),
        int8=None,
    )


def _with_head(network: FrozenNetwork, head: Head) -> bytes:
    model = onnx.load_from_string(network.file.content)
    graph = model.graph
    _keep_only(graph, {name for level in network.tensors for name in level})

    def node(kind: str, *inputs: Any, name: str | None = None, **attributes: Any) -> str:
        """Add an operation on tensors' names and constants, and return its output's name."""
        name, names = name or f"{_PREFIX}{kind}_{len(graph.node)}", list(inputs)
        for place, value in enumerate(inputs):
            if not isinstance(value, str):
                names[place], array = f"{name}.{place}", np.asarray(value)
                array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
                graph.initializer.append(numpy_helper.from_array(array, names[place]))
        graph.node.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def as_rows(maps: str, channels: int, name: str) -> None:
        node("Transpose", node("Reshape", maps, [0, channels, -1]), name=name, perm=[0, 2, 1])
        shape = ["batch", "points", channels]
        graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))

    hidden = ""
    for level, weights in enumerate(head.by_level(network.channels)):
        joined, kernel = node("Concat", *network.tensors[level], axis=1), weights.T[..., None, None]
        if not level:
            hidden = node("Conv", joined, kernel, head.hidden_biases)
        else:
            scales = [1.0, 1.0, 2.0**level, 2.0**level]
            enlarged = node("Resize", node("Conv", joined, kernel), "", scales, mode="linear")
            hidden = node("Add", hidden, enlarged)
    hidden = node("Relu", hidden)

    def outputs(part: slice, unit: float = 1) -> str:
        kernel = unit * head.output_weights[:, part].T[..., None, None]
        return node("Conv", hidden, kernel, unit * head.output_biases[part])

    logits = outputs(slice(4, None))
    best = node("ReduceMax", logits, axes=[1])
    is_peak = node("GreaterOrEqual", best, node("MaxPool", best, kernel_shape=[3, 3], pads=[1] * 4))
    scores = node("Where", is_peak, node("Sigmoid", logits), 0.0)

    def cell_centres(axis: int, shape: list[int], direction: list[float]) -> str:
        cells = node("Range", 0, node("Gather", node("Shape", logits), axis), 1)
        pixels = node(
            "Cast", node("Add", node("Mul", cells, STRIDE), STRIDE // 2), to=TensorProto.FLOAT
        )
        return node("Mul", node("Reshape", pixels, shape), np.reshape(direction * 2, (1, 4, 1, 1)))

    grid = node(
        "Add",
        cell_centres(3, [1, 1, 1, -1], [1.0, 0.0]),
        cell_centres(2, [1, 1, -1, 1], [0.0, 1.0]),
    )
    offsets = outputs(slice(0, 2), OFFSET_UNIT)
    log_sides = node("Clip", outputs(slice(2, 4), LOG_SIDE_UNIT), -MOST_LOG_SIDE, MOST_LOG_SIDE)
    halves = node("Mul", node("Exp", log_sides), OBJECT_SIDE / 2)
    corners = node("Concat", node("Sub", offsets, halves), node("Add", offsets, halves), axis=1)
    as_rows(node("Add", corners, grid), 4, "boxes")
    as_rows(scores, len(head.output_biases) - 4, "scores")
    return model.SerializeToString()


def _keep_only(graph: onnx.GraphProto, tensors: set[str]) -> None:
    """Remove the outputs, and all that these tensors do not need."""
    needed, nodes = set(tensors), []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(node.input)
            nodes.append(node)
    constants = [tensor for tensor in graph.initializer if tensor.name in needed]
    for field in ("node", "initializer", "output", "value_info"):
        graph.ClearField(field)
    graph.node.extend(reversed(nodes))
    graph.initializer.extend(constants)
