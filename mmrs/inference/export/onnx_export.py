"""A checkpoint as an ONNX graph, checked against PyTorch."""

import io
import warnings
from collections.abc import Callable
from dataclasses import astuple, dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from mmrs.errors import UserError
from mmrs.geometry import Boxes
from mmrs.imagery import resize
from mmrs.inference.backends.folding import fold
from mmrs.inference.backends.onnx_file import OnnxFile
from mmrs.inference.backends.onnx_runtime import OnnxBackend
from mmrs.inference.backends.openvino_runtime import OpenVinoBackend
from mmrs.inference.backends.pytorch import PixelsToBoxes
from mmrs.models.card import ModelCard
from mmrs.models.detector import OneStageDetector

OPSET = 17
SCORE_TOLERANCE = 1e-3
BOX_TOLERANCE = 0.1  # pixels, for every 100 px of a larger box's side


@dataclass(frozen=True)
class Agreement:
    """The largest differences from the plain PyTorch model, over all boxes before NMS."""

    box_error: float
    score_error: float

    @property
    def is_close(self) -> bool:
        return self.box_error <= BOX_TOLERANCE and self.score_error <= SCORE_TOLERANCE


def to_onnx(
    model: OneStageDetector, card: ModelCard, name: str, folded: bool = True
) -> tuple[OnnxFile, Agreement]:
    """Return a model in eval mode as a graph with its normalisation and decoding, once checked.

    A model that reads tiles takes any size, if its trace does.
    """
    import onnx

    images = sample_images(card.img_scale, card.imagery.channels)
    oblong = np.ascontiguousarray(images[:, card.size_divisor :, : 3 * card.size_divisor])
    network = PixelsToBoxes(fold(model) if folded else model).eval()
    for any_size in (True, False) if card.mode == "crop" and oblong.size else (False,):
        # Traced at one batch size and checked at another, which proves the batch dynamic.
        checked = oblong if any_size else images
        with torch.no_grad():
            expected = [each.numpy() for each in PixelsToBoxes(model)(torch.from_numpy(checked))]
        proto = onnx.load_from_string(_trace(network, images[:1], any_size, folded))
        for output, example in zip(proto.graph.output, expected, strict=True):
            for axis in (2,) if any_size else (1, 2):
                output.type.tensor_type.shape.dim[axis].dim_value = example.shape[axis]
        file = OnnxFile(name, proto.SerializeToString(), card, any_size)
        try:
            return file, _checked(file, checked, expected)
        except UserError as error:
            cause = error
    raise cause


def _checked(file: OnnxFile, images: np.ndarray, expected: list[np.ndarray]) -> Agreement:
    """Run the graph in OpenVINO, and in onnxruntime if that is installed."""
    backend = OpenVinoBackend(file)
    rows = [backend.outputs(image, -np.inf) for image in images]
    results = [[np.stack(part) for part in zip(*rows, strict=True)]]
    if find_spec("onnxruntime"):
        session = OnnxBackend(file).session
        try:
            results.append(session.run(["boxes", "scores"], {"images": images}))
        except Exception as error:  # onnxruntime's errors have no base class of their own
            raise UserError(
                f"The exported model does not run, so it was not kept: {error}"
            ) from error
    agreement = Agreement(*np.max([astuple(compare(expected, r)) for r in results], 0).tolist())
    if not agreement.is_close:
        raise UserError(
            f"The exported model disagrees with PyTorch, by {agreement.box_error:.3g} px in "
            f"boxes and {agreement.score_error:.3g} in scores. Nothing was written."
        )
    return agreement


def compare(expected: list[np.ndarray], found: list[np.ndarray]) -> Agreement:
    """Return how far two pairs of boxes and scores differ."""
    if [each.shape for each in expected] != [each.shape for each in found]:
        return Agreement(np.inf, np.inf)
    wanted, got = Boxes.of(expected[0]), Boxes.of(found[0])
    # A rotated box is the same from whichever corner it starts.
    gaps = np.abs(got.corners[:, :, None] - wanted.corners[:, None]).max(3).min(2).max(1)
    box_errors = gaps / np.maximum(1, wanted.sides.max(1) / 100)
    return Agreement(float(box_errors.max()), float(np.abs(found[1] - expected[1]).max()))


class _UnflattenAsReshape(TorchFunctionMode):
    """The exporter infers a fixed batch for whatever follows an `unflatten`."""

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if func in (torch.Tensor.unflatten, torch.unflatten) and not kwargs:
            tensor, dim, sizes = args
            dim %= tensor.ndim
            return tensor.reshape(*tensor.shape[:dim], *sizes, *tensor.shape[dim + 1 :])
        return func(*args, **(kwargs or {}))


def _trace(network: torch.nn.Module, images: np.ndarray, any_size: bool, folded: bool) -> bytes:
    buffer = io.BytesIO()
    axes = {name: {0: "batch"} for name in ("images", "boxes", "scores")}
    if any_size:
        axes["images"] |= {1: "height", 2: "width"}
        axes["boxes"][1] = axes["scores"][1] = "points"
    with warnings.catch_warnings(), _UnflattenAsReshape():
        # The tracer warns of every size that it fixes. The check finds any that matters.
        warnings.simplefilter("ignore")
        # The tracer takes seconds, and needs no further package, unlike the dynamo exporter.
        torch.onnx.export(
            network,
            (torch.from_numpy(images),),
            buffer,  # type: ignore[arg-type]
            input_names=["images"],
            output_names=["boxes", "scores"],
            dynamic_axes=axes,
            opset_version=OPSET,
            do_constant_folding=folded,
            dynamo=False,
        )
    return buffer.getvalue()


def sample_images(size: int, bands: int = 3) -> np.ndarray:
    """Two images with smooth ground and sharp patches, closer to imagery than noise is."""
    rng = np.random.default_rng(0)
    images = []
    for _ in range(2):
        image = resize(rng.integers(60, 160, (16, 16, bands), dtype=np.uint8), size, size)
        for x, y, width, height in rng.integers([0, 0, 4, 4], [size, size, 40, 40], (size // 8, 4)):
            image[y : y + height, x : x + width] = rng.integers(0, 256, bands)
        images.append(image)
    return np.stack(images)
