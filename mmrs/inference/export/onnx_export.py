"""A checkpoint as one ONNX file, checked against PyTorch before it is kept."""

import io
import json
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from mmrs.errors import UserError
from mmrs.geometry import Boxes
from mmrs.imagery import resize
from mmrs.inference.backends.folding import fold
from mmrs.inference.backends.onnx_runtime import CARD_KEY, FORMAT_VERSION, VERSION_KEY, OnnxBackend
from mmrs.inference.backends.pytorch import PixelsToBoxes
from mmrs.inference.extras import require_extra
from mmrs.models.card import ModelCard
from mmrs.models.checkpoints import load_model
from mmrs.models.detector import OneStageDetector
from mmrs.overwrite import check_not_an_input, check_replaceable, replacing_ours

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


class Exported(NamedTuple):
    path: Path
    card: ModelCard
    agreement: Agreement


def export(
    checkpoint: str | Path,
    out: str | Path,
    *,
    config: str | Path | None = None,
    overwrite: bool = False,
) -> Exported:
    """Write a checkpoint as one ONNX file, which is kept only if it agrees with PyTorch.

    `config` is a trusted one, for a model with the user's own modules.
    """
    out = Path(out)
    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise UserError(f"{out}: the output must be a file whose name ends in .onnx.")
    check_not_an_input(out, [checkpoint])
    check_replaceable(out, overwrite)
    model, card = load_model(checkpoint, config)
    return Exported(out, card, export_onnx(model, card, out, overwrite))


def export_onnx(
    model: OneStageDetector, card: ModelCard, path: str | Path, overwrite: bool = False
) -> Agreement:
    """Write a model in eval mode with its normalisation, decoding and card inside."""
    require_extra("onnx", "Exporting")
    import onnx

    images = sample_images(card.img_scale, card.imagery.channels)
    with torch.no_grad():
        expected = [output.numpy() for output in PixelsToBoxes(model)(torch.from_numpy(images))]
    # Traced at one batch size and checked at another, which proves the batch dynamic.
    exported = onnx.load_from_string(_trace(PixelsToBoxes(fold(model)).eval(), images[:1]))
    for output, example in zip(exported.graph.output, expected, strict=True):
        for dimension, size in zip(
            output.type.tensor_type.shape.dim[1:], example.shape[1:], strict=True
        ):
            dimension.dim_value = size
    metadata = {CARD_KEY: json.dumps(card.to_dict()), VERSION_KEY: FORMAT_VERSION}
    onnx.helper.set_model_props(exported, metadata)
    with replacing_ours(Path(path), overwrite) as staged:
        staged.write_bytes(exported.SerializeToString())
        session = OnnxBackend(staged).session
        try:
            found = session.run(["boxes", "scores"], {"images": images})
        except Exception as error:  # onnxruntime's errors have no base class of their own
            raise UserError(
                f"The exported model does not run, so it was not kept: {error}"
            ) from error
        agreement = compare(expected, found)
        if not agreement.is_close:
            raise UserError(
                f"The exported model disagrees with PyTorch, by {agreement.box_error:.3g} px in "
                f"boxes and {agreement.score_error:.3g} in scores. Nothing was written."
            )
    return agreement


def compare(expected: list[np.ndarray], found: list[np.ndarray]) -> Agreement:
    """Of two pairs of boxes and scores."""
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


def _trace(network: torch.nn.Module, images: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings(), _UnflattenAsReshape():
        # The tracer warns of every size that it fixes, and only the batch is meant to vary.
        warnings.simplefilter("ignore")
        # The tracer takes seconds, and needs no further package, unlike the dynamo exporter.
        torch.onnx.export(
            network,
            (torch.from_numpy(images),),
            buffer,  # type: ignore[arg-type]
            input_names=["images"],
            output_names=["boxes", "scores"],
            dynamic_axes={name: {0: "batch"} for name in ("images", "boxes", "scores")},
            opset_version=OPSET,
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
