"""Files that Ultralytics wrote: the card of an exported detector, and refusing a checkpoint."""

import ast
import shlex
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from mmrs.datasets.problems import printable, quoted
from mmrs.errors import UserError
from mmrs.models.card import ModelCard

MAKER = "Ultralytics"
_BOXES_OF_TASK = {"detect": "upright", "obb": "rotated"}
_LARGEST_INPUT = 8192
# As Ultralytics scores. The back end suppresses, since only some of its graphs leave that undone.
_TEST_CFG = {"score_thr": 0.001, "max_per_img": 300, "nms_pre": 30_000, "multi_label": False}
_NETWORK_IN_PICKLE, _PICKLE_BYTES = b"cultralytics.nn.", 2**20


def card_from_metadata(name: str, metadata: Mapping[str, str], shape: Sequence[int]) -> ModelCard:
    """`shape` is the graph's input: batch, bands, rows and columns, with 0 for any that is free."""
    task = metadata.get("task", "")
    if task not in _BOXES_OF_TASK:
        raise UserError(
            f"{name} is an Ultralytics model for the task {quoted(task)}. mmrs runs those that "
            "find boxes: 'detect' and 'obb'."
        )
    if "RTDETR" in metadata.get("head", "") + metadata.get("description", "").replace("-", ""):
        raise UserError(f"{name} is an RT-DETR. Of Ultralytics' models, mmrs runs the YOLOs.")
    try:
        # The values are Python's literals. This parses them, and runs nothing.
        names, size, stride = (ast.literal_eval(metadata[k]) for k in ("names", "imgsz", "stride"))
        classes = tuple(str(names[label]) for label in range(len(names)))
        _, bands, rows, columns = shape
        is_free = not (rows and columns)
        if is_free:
            rows = columns = max(size)
        sizes = (rows, columns, stride)
        if not (classes and all(type(n) is int and 0 < n <= _LARGEST_INPUT for n in sizes)):
            raise ValueError(f"it needs classes, and an input of up to {_LARGEST_INPUT:,} px")
    except (ValueError, SyntaxError, TypeError, LookupError, MemoryError, RecursionError) as error:
        raise UserError(f"{name}: the model's description is damaged ({error})") from error
    if bands not in (1, 3):
        raise UserError(f"{name} reads {bands} bands. From Ultralytics, mmrs takes colour or grey.")
    licence = printable(metadata.get("license", ""))
    return ModelCard(
        classes,
        img_scale=max(rows, columns),
        mode="crop",
        model={
            "exported_by": MAKER,
            "input_shape": None if is_free else [rows, columns],
            "size_divisor": stride,
            "test_cfg": {**_TEST_CFG, "nms": None},
        },
        boxes=_BOXES_OF_TASK[task],
        terms=f"{MAKER} exported this model, under the licence: {licence}" if licence else None,
    )


def refuse_ultralytics_checkpoint(path: str | Path) -> None:
    """Its pickle names the classes of its network, which can be seen without loading it."""
    try:
        with zipfile.ZipFile(path) as archive:
            pickles = [name for name in archive.namelist() if name.endswith("/data.pkl")]
            start = archive.open(pickles[0]).read(_PICKLE_BYTES) if pickles else b""
    except (OSError, RuntimeError, zipfile.BadZipFile, zlib.error):
        return  # whoever opens it next says what is wrong
    if _NETWORK_IN_PICKLE in start:
        raise UserError(
            f"{path} is a checkpoint of Ultralytics, which only its own code can open. To predict "
            f"or test with it, run `yolo export model={shlex.quote(str(path))} format=onnx "
            "dynamic=True`, and give mmrs the .onnx file."
        )
