"""Running an exported model on the CPU with OpenVINO, an image to a core."""

import copy
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
import openvino as ov
import psutil

from mmrs.cores import usable_cores
from mmrs.errors import UserError
from mmrs.geometry import Boxes
from mmrs.inference.backends.base import Backend
from mmrs.inference.backends.onnx_file import BFLOAT16, FP32, INT8, OnnxFile

_MOST_WORKERS = 16  # one thread reads for them all
_SHAPES_KEPT = 3
_SMALL_SHAPE, _SMALL_SHAPES_KEPT = 320, 6  # px a side: these take little memory
_ANY_SHAPE = (-1, -1)


class OpenVinoBackend(Backend):
    """An image goes through alone and on one thread, so its result depends on nothing else."""

    def __init__(self, file: OnnxFile, precision: str | None = None) -> None:
        """By default it takes the fastest of the file's checked forms that suits the processor."""
        super().__init__(file.card)
        self.name, self.takes_any_size = file.name, file.takes_any_size
        self.precision = precision or next(filter(runs_well, file.checked), FP32)
        self.trained_on = file.training.get("trained_on", ())
        self.workers = usable_threads()
        self._ultralytics = file.ultralytics
        self.worker_batch = file.ultralytics.batch if file.ultralytics else 1
        self._model = read_model(file, self.precision)
        self._is_specialised = not self.takes_any_size
        self._compiled = lru_cache(_SHAPES_KEPT)(self._compile)
        self._compiled_small = lru_cache(_SMALL_SHAPES_KEPT)(self._compile)
        self._compiling = threading.Lock()

    def specialised(self) -> Backend:
        twin = copy.copy(self)
        twin._is_specialised = True
        return twin

    def release(self) -> None:
        self._compiled.cache_clear()
        self._compiled_small.cache_clear()

    def _compile(self, shape: tuple[int, int]) -> tuple[Any, SimpleQueue]:
        """Return the compiled model, and a queue for its idle requests."""
        model = self._model.clone()
        try:
            if graph := self._ultralytics:
                model.reshape([graph.batch, graph.bands, *shape])
            else:
                model.reshape([1, *shape, self.card.imagery.channels])
            return compile_for_cpu(model, self.precision, self.workers), SimpleQueue()
        except RuntimeError as error:
            raise _unusable(self.name, error) from error

    @contextmanager
    def _inferred(self, inputs: np.ndarray, shape: tuple[int, ...]) -> Iterator[Any]:
        """Yield the graph's outputs, whose memory is another request's once the block ends."""
        is_small = self._is_specialised and max(shape) <= _SMALL_SHAPE
        compiled_for = self._compiled_small if is_small else self._compiled
        with self._compiling:
            compiled, idle = compiled_for(shape if self._is_specialised else _ANY_SHAPE)
        try:
            request = idle.get_nowait()
        except Empty:
            request = compiled.create_infer_request()
        try:
            outputs = request.infer([inputs], share_inputs=True, share_outputs=True)
        except RuntimeError as error:
            raise _unusable(self.name, error) from error
        yield outputs
        idle.put(request)

    def outputs(self, image: np.ndarray, score_thr: float) -> tuple[np.ndarray, np.ndarray]:
        """Return one image's rows of boxes and scores that may pass the threshold."""
        with self._inferred(image[None], image.shape[:2]) as found:
            (boxes,), (scores,) = found["boxes"], found["scores"]
            # Over the flat scores, which is far faster than a maximum of each row. NaN passes.
            rows = np.unique(np.flatnonzero(~(scores <= score_thr)) // scores.shape[1])
            return boxes[rows], scores[rows]

    def _first_output(self, inputs: np.ndarray) -> np.ndarray:
        with self._inferred(inputs, inputs.shape[2:]) as outputs:
            return outputs[0].copy()

    def decode(self, images: np.ndarray, score_thr: float) -> Iterator[tuple[Boxes, np.ndarray]]:
        if self._ultralytics:
            return self._ultralytics.decode(self._first_output, images, score_thr)
        outputs = (self.outputs(image, score_thr) for image in images)
        return ((Boxes.of(boxes), scores) for boxes, scores in outputs)


def read_model(file: OnnxFile, precision: str = FP32) -> Any:
    try:
        if precision == INT8 and file.int8:
            return _core().read_model(*file.int8)
        model = _core().read_model(file.content)
    except RuntimeError as error:
        raise _unusable(file.name, error) from error
    if file.ultralytics:
        _keep_gathered_slices(model)
    return model


def _keep_gathered_slices(model: Any) -> None:
    """OpenVINO 2026 drops a Slice before a GatherElements, and then cannot compile YOLO26-obb.

    An operation between them, which changes no value, prevents that.
    """
    for node in model.get_ops():
        if node.get_type_name() == "GatherElements":
            data = node.input_value(0)
            if data.get_node().get_type_name() == "Slice":
                node.input(0).replace_source_output(ov.opset13.maximum(data, data).output(0))


def compile_for_cpu(model: Any, precision: str, workers: int) -> Any:
    """Each of so many requests at once gets one thread."""
    settings = {
        "INFERENCE_PRECISION_HINT": "bf16" if precision == BFLOAT16 else "f32",
        "NUM_STREAMS": workers,
        "INFERENCE_NUM_THREADS": workers,
        "ENABLE_CPU_PINNING": False,
    }
    if precision == INT8 and not runs_well(INT8):
        # Emulation: values are rounded to INT8's levels, but summed as floats, which is no faster.
        settings["LP_TRANSFORMS_MODE"] = "NO"
    return _core().compile_model(model, "CPU", settings)


def _unusable(name: str, error: RuntimeError) -> UserError:
    return UserError(f"{name} does not run in OpenVINO: {str(error).strip().splitlines()[-1]}")


@cache
def _core() -> Any:
    return ov.Core()


def usable_threads() -> int:
    """As torch does, it obeys OMP_NUM_THREADS, so that the ranks of torchrun share the cores."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    wanted = int(asked) if asked.isdecimal() else min(psutil.cpu_count(False) or 1, _MOST_WORKERS)
    return max(1, min(wanted, usable_cores()))


@cache
def runs_well(precision: str) -> bool:
    """Whether this processor has instructions of its own for a precision."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    # Every processor with bfloat16 has VNNI, unless its instructions have been restricted.
    has_bfloat16 = "BF16" in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return (precision == INT8 or (precision == BFLOAT16 and has_bfloat16)) and _sums_bytes_exactly()


def _sums_bytes_exactly() -> bool:
    """Without VNNI, pairs of products are summed in 16 bits, and 2 x 255 x 127 saturates."""
    ops, shape = ov.opset13, [1, 64, 4, 4]
    pixels = ops.parameter(shape, np.float32)
    as_bytes = ops.fake_quantize(pixels, *np.array([0, 255, 0, 255], np.float32), 256)
    weights = ops.convert(ops.constant(np.full((16, 64, 1, 1), 127, np.int8)), np.float32)
    weights = ops.multiply(weights, np.full((16, 1, 1, 1), 1 / 127, np.float32))
    sums = ops.convolution(as_bytes, weights, [1, 1], [0, 0], [0, 0], [1, 1])
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    compiled = _core().compile_model(ov.Model([sums], [pixels]), "CPU", settings)
    return np.allclose(compiled(np.full(shape, 255, np.float32))[0], 64 * 255)
