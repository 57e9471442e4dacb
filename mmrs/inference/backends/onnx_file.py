"""An exported model: one ONNX file, whose metadata holds its card and its checked fast forms.

A file that Ultralytics exported has neither, and its card follows from the metadata that it has.
"""

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from mmrs.errors import UserError
from mmrs.inference.backends.ultralytics_graph import UltralyticsGraph
from mmrs.models.card import ModelCard
from mmrs.models.ultralytics_files import card_from_metadata

FORMAT_VERSION = "4"
FP32, BFLOAT16, INT8 = "fp32", "bfloat16", "int8"
_METADATA = 14  # ModelProto.metadata_props, whose entries have a key 1 and a value 2
# ModelProto.graph, its first input, its type and its tensor, which has an element 1 and a shape 2
_INPUT_TYPE, _FLOAT16 = (7, 11, 2, 1), 10
_CARD, _VERSION, _FACTS = "card", "format_version", ("takes_any_size", "training", "checked")
_INT8_PARTS = ("int8_graph", "int8_weights")


class Quantised(NamedTuple):
    """The network in OpenVINO's own format, which runs INT8 rightly where ONNX's form does not."""

    graph: bytes
    weights: bytes


@dataclass(frozen=True)
class OnnxFile:
    """The graph is in fp32, so that any runtime can open the file."""

    name: str
    content: bytes  # an ONNX model
    card: ModelCard
    takes_any_size: bool = False
    training: dict[str, Any] = field(default_factory=dict)  # what `test` asks of a checkpoint
    checked: Sequence[str] = ()  # the precisions that agreed with fp32, fastest first
    int8: Quantised | None = None
    ultralytics: UltralyticsGraph | None = None  # if the graph is theirs

    @classmethod
    def read(cls, path: str | Path) -> "OnnxFile":
        content = Path(path).read_bytes()
        try:
            entries = (dict(_fields(data)) for key, data in _fields(content) if key == _METADATA)
            own = {each[1].decode().removeprefix("mmrs_"): each.get(2, b"") for each in entries}
            if _CARD not in own and {"names", "task"} <= own.keys():
                return cls._of_ultralytics(str(path), content, own)
        except (DecodeError, KeyError, TypeError, UnicodeError) as error:
            raise UserError(f"{path} is truncated or is not an ONNX model ({error})") from error
        if _CARD not in own:
            raise UserError(
                f"{path} carries no classes or input size: make it with `mmrs export`, or with "
                "Ultralytics' `yolo export`."
            )
        if own.get(_VERSION) not in (b"1", b"2", b"3", FORMAT_VERSION.encode()):
            raise UserError(f"{path} was exported by a newer mmrs. Upgrade, or export it again.")
        try:
            card = ModelCard.from_dict(json.loads(own[_CARD]))
            any_size, training, checked = (json.loads(own.get(key, "[]")) for key in _FACTS)
            parts = (base64.b64decode(own[key]) for key in _INT8_PARTS)
            int8 = Quantised(*parts) if INT8 in checked else None
            return cls(str(path), content, card, bool(any_size), dict(training), checked, int8)
        except (ValueError, TypeError, KeyError) as error:
            raise UserError(f"{path}: the model's description is damaged ({error})") from error

    @classmethod
    def _of_ultralytics(cls, name: str, content: bytes, entries: dict[str, bytes]) -> "OnnxFile":
        metadata, tensor = {key: text.decode() for key, text in entries.items()}, content
        for number in _INPUT_TYPE:
            tensor = dict(reversed(_fields(tensor)))[number]
        element, dimensions = (dict(_fields(tensor))[number] for number in (1, 2))
        shape = [dict(_fields(dimension)).get(1, 0) for _, dimension in _fields(dimensions)]
        card = card_from_metadata(name, metadata, shape)
        holds_nms = "'nms': True" in metadata.get("args", "")
        graph = UltralyticsGraph(
            name,
            card,
            batch=shape[0] or 1,
            bands=shape[1],
            dtype=np.float16 if element == _FLOAT16 else np.float32,
            holds_nms=holds_nms,
            says_listed=holds_nms or metadata.get("end2end") == "True",
        )
        return cls(name, content, card, takes_any_size=not all(shape[2:]), ultralytics=graph)

    def to_bytes(self) -> bytes:
        import onnx

        texts = {_VERSION: FORMAT_VERSION, _CARD: json.dumps(self.card.to_dict())}
        texts |= {key: json.dumps(getattr(self, key)) for key in _FACTS}
        for key, part in zip(_INT8_PARTS, self.int8 or (), strict=False):
            texts[key] = base64.b64encode(part).decode()
        model = onnx.load_from_string(self.content)
        onnx.helper.set_model_props(model, {f"mmrs_{key}": text for key, text in texts.items()})
        return model.SerializeToString()


def _fields(message: bytes) -> list[tuple[int, Any]]:
    """Return a protobuf's fields by number. Importing onnx would take half a second."""
    return [(f.field_number, f.data) for f in UnknownFieldSet(Empty.FromString(message))]


def is_onnx(path: str | Path) -> bool:
    """Its first field is the version of ONNX, whatever the file is called."""
    if not Path(path).is_file():
        return False
    with open(path, "rb") as file:
        return file.read(1) == b"\x08"
