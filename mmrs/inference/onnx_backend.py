"""Running an exported model with onnxruntime."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from mmrs.card import ModelCard
from mmrs.errors import UserError

from .backend import Backend
from .extras import require_extra

CARD_KEY, VERSION_KEY, FORMAT_VERSION = "mmrs_card", "mmrs_format_version", "1"


class OnnxBackend(Backend):
    def __init__(self, path: Path, score_thr: float) -> None:
        require_extra("onnx", "An ONNX model")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        # As torch does, so that the ranks of torchrun do not each take every core.
        options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", "").split(",")[0] or 0)
        content = path.read_bytes()
        try:
            self.session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors have no base class of their own
            raise UserError(f"{path} is truncated or is not an ONNX model ({error})") from error
        metadata = self.session.get_modelmeta().custom_metadata_map
        if CARD_KEY not in metadata:
            raise UserError(f"{path} carries no classes or input size: make it with `mmrs export`.")
        if metadata.get(VERSION_KEY) != FORMAT_VERSION:
            raise UserError(f"{path} was exported by a newer mmrs. Upgrade, or export it again.")
        try:
            super().__init__(ModelCard.from_dict(json.loads(metadata[CARD_KEY])), score_thr)
        except (ValueError, KeyError) as error:
            raise UserError(f"{path}: the model's description is damaged ({error})") from error

    def decode(self, images: np.ndarray) -> Iterable[tuple[np.ndarray, np.ndarray]]:
        return zip(*self.session.run(["boxes", "scores"], {"images": images}), strict=True)
