"""A starter's inner feature maps, read from its ONNX file."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import openvino as ov
from scipy import sparse

from mmrs.errors import UserError
from mmrs.imagery import PAD_VALUE
from mmrs.inference.backends.onnx_file import BFLOAT16, FP32, OnnxFile, is_onnx
from mmrs.inference.backends.openvino_runtime import compile_for_cpu, read_model, runs_well
from mmrs.models.zoo import shipped

DEFAULT_STARTER = "overhead"
# For strides 4, 8 and 16, the blocks of the backbone and the neck whose outputs are joined.
LEVELS = (
    ("/backbone/stage1/",),
    ("/backbone/stage2/", "/neck/top_down_layers.1/"),
    ("/backbone/stage3/", "/neck/top_down_layers.0/"),
)
# Each new shape costs OpenVINO a tenth of a second, so inputs are padded to few of them.
_SHAPE_STEP = 64

Maps = Sequence[np.ndarray]  # for each level, (rows, columns, channels)


class Network(Protocol):
    def maps(self, pixels: np.ndarray) -> Maps: ...


class FrozenNetwork:
    def __init__(self, file: OnnxFile) -> None:
        self.file, self._running = file, threading.Lock()
        self.precision = BFLOAT16 if BFLOAT16 in file.checked and runs_well(BFLOAT16) else FP32
        model = read_model(file)
        activations = [op for op in model.get_ordered_ops() if op.get_type_name() == "PRelu"]

        def output_of(block: str) -> ov.Output:
            own = [op.output(0) for op in activations if op.get_friendly_name().startswith(block)]
            if not (own and file.takes_any_size and file.card.imagery.channels == 3):
                raise UserError(
                    f"{file.name} is not a starter's network, which the quick learner needs. Start "
                    "from overhead or overhead-open, or fine-tune it whole with `mmrs train`."
                )
            return own[-1]

        levels = [list(map(output_of, blocks)) for blocks in LEVELS]
        self.tensors = [[output.any_name for output in level] for level in levels]  # in the file
        self.channels = [sum(x.partial_shape[1].get_length() for x in level) for level in levels]
        ops = ov.opset13
        joined = [ops.transpose(ops.concat(level, 1), np.array([0, 2, 3, 1])) for level in levels]
        model = ov.Model(joined, model.get_parameters())
        model.reshape([1, -1, -1, 3])
        self._request = compile_for_cpu(model, self.precision, 1).create_infer_request()

    @classmethod
    def open(cls, weights: str | Path | None = None) -> "FrozenNetwork":
        """Open a starter by its name, or an exported model that descends from one."""
        path = starter.exported if (starter := shipped(weights or DEFAULT_STARTER)) else weights
        if not (path and is_onnx(path)):
            raise UserError(
                f"The quick learner starts from overhead, overhead-open or a model.onnx that was "
                f"tuned from one, and not from {weights}."
            )
        return cls(OnnxFile.read(path))

    def maps(self, pixels: np.ndarray) -> Maps:
        with self._running:
            return [level[0] for level in self._request.infer([padded(pixels)[None]]).to_tuple()]


def padded(pixels: np.ndarray) -> np.ndarray:
    rows, columns = (-side % _SHAPE_STEP for side in pixels.shape[:2])
    return np.pad(pixels, ((0, rows), (0, columns), (0, 0)), constant_values=PAD_VALUE)


def features_at(maps: Maps, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return (cells, channels) at these cells of the finest level. Others are interpolated."""
    parts = [maps[0][rows, columns]]
    for level in maps[1:]:
        (height, width, channels), step = level.shape, len(maps[0]) // len(level)
        (ys, y_shares), (xs, x_shares) = (
            _between(rows, step, height),
            _between(columns, step, width),
        )
        cells = ys[:, :, None] * width + xs[:, None]
        shares = y_shares[:, :, None] * x_shares[:, None]
        starts = np.arange(0, cells.size + 1, 4)
        mixing = sparse.csr_array(
            (shares.ravel(), cells.ravel(), starts), (len(rows), height * width)
        )
        parts.append(mixing @ level.reshape(-1, channels))
    return np.hstack(parts)


def _between(fine: np.ndarray, step: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the two coarse cells on either side of each fine one, and their shares."""
    before, share = np.divmod((fine + 0.5) / step - 0.5, 1)
    cells = (before[:, None] + [0, 1]).clip(0, length - 1).astype(int)
    return cells, np.column_stack([1 - share, share]).astype(np.float32)
