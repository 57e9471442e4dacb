"""The check that a starter's fast form counts as fp32 does on each held-out source."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import islice, product

import numpy as np
import onnx
from onnx import helper, numpy_helper

from mmrs import Detector
from mmrs.datasets import Record
from mmrs.imagery import read_image
from mmrs.inference.backends import Backend
from mmrs.inference.backends.onnx_file import OnnxFile
from mmrs.inference.export.fast_forms import COUNT_TOLERANCE

# Rounding tips a few doubtful objects either way, and those cancel only in a large count. A small
# source has fewer than this even in all its views.
ENOUGH_OBJECTS = 1500


def views(records: Sequence[Record]) -> Iterator[np.ndarray]:
    """The images, and then their flips, turns and shifts, each of which is rounded anew."""
    for shift, turn in product(range(4), range(8)):  # a shift of 4 is the network's finest stride
        for record in records:
            pixels = np.rot90(read_image(record.path)[shift:, shift:], turn)
            yield np.ascontiguousarray(pixels[::-1] if turn >= 4 else pixels)


class SourceCounts:
    """fp32's count of one class in each source, with which other forms are compared.

    Args:
        sources: Each one's images, by the class and the source's name.
    """

    def __init__(self, exact: Backend, sources: dict[tuple[str, str], Sequence[Record]]) -> None:
        self.sources = sources
        self.counts: dict[tuple[str, str], list[int]] = {key: [] for key in sources}
        for key, own in self.counts.items():
            for count in self._counts(exact, key):
                own.append(count)
                if sum(own) >= ENOUGH_OBJECTS:
                    break

    def _counts(self, backend: Backend, key: tuple[str, str]) -> Iterator[int]:
        # At the images' own scale, as their thresholds were chosen.
        detector = Detector(backend, classes=key[:1], image_gsd=backend.card.imagery.gsd)
        return (len(detector(pixels)) for pixels in views(self.sources[key]))

    def agree_with(self, backend: Backend) -> bool:
        """Print each source's counts, and return whether all are within the tolerance."""
        agrees = True
        for key, own in self.counts.items():
            count, exact = sum(islice(self._counts(backend, key), len(own))), sum(own)
            print(*key, f"{count:,} in {backend.precision}, for {exact:,}", flush=True)
            agrees &= abs(count - exact) <= COUNT_TOLERANCE * exact
        return agrees


def emulating_bfloat16(file: OnnxFile) -> OnnxFile:
    """Return a graph in fp32, whose convolutions read and write only values that bfloat16 has."""
    model, nodes = onnx.load_from_string(file.content), []
    model.graph.initializer.append(numpy_helper.from_array(np.float32(2**16 + 1), "splitter"))

    def rounding(value: str, name: str) -> list[onnx.NodeProto]:
        # Veltkamp's splitting, since OpenVINO removes a cast to a type that the processor lacks.
        return [
            helper.make_node("Mul", [value, "splitter"], [f"{name}.large"]),
            helper.make_node("Sub", [f"{name}.large", value], [f"{name}.rest"]),
            helper.make_node("Sub", [f"{name}.large", f"{name}.rest"], [name]),
        ]

    for node in map(deepcopy, model.graph.node):
        after = []
        if node.op_type == "Conv":
            output = node.output[0]
            for place in (0, 1):  # not the bias, which is added in fp32
                nodes += rounding(node.input[place], f"{output}.input{place}")
                node.input[place] = f"{output}.input{place}"
            node.output[0] = f"{output}.sum"
            after = rounding(node.output[0], output)
        nodes += [node, *after]
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    return replace(file, content=model.SerializeToString())
