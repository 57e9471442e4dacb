#!/usr/bin/env python3
"""Write the form of a packed starter that a CPU predicts with.

A fast form is kept only if it also counts as fp32 does on each held-out source. What the processor
lacks is emulated.

Usage: export.py overhead|overhead-open PREPARED
"""

import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from forms import SourceCounts, emulating_bfloat16
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from reporting import HELD_OUT, labelled
from starter_training import FAMILIES

from mmrs.engine.exporting import training_record
from mmrs.imagery import read_image
from mmrs.inference.backends.onnx_file import BFLOAT16, FP32
from mmrs.inference.backends.openvino_runtime import OpenVinoBackend, runs_well
from mmrs.inference.export.fast_forms import CLIPPED, with_fast_forms
from mmrs.inference.export.onnx_export import to_onnx
from mmrs.models.checkpoints import load_model, read_checkpoint
from mmrs.models.zoo import SHIPPED
from mmrs.settings import load_config

NAME, PREPARED = sys.argv[1], Path(sys.argv[2])
TILE = {"overhead": 256, "overhead-open": 384}[NAME]  # with which each passes the check


def halve(graph):
    """Store in half precision the kernels that the checkpoint does, which loses nothing."""
    for tensor in graph.initializer:
        values, name = numpy_helper.to_array(tensor), tensor.name
        if values.ndim == 4 and np.array_equal(half := values.astype(np.float16), values):
            tensor.CopyFrom(numpy_helper.from_array(half, f"{name}.half"))
            cast = helper.make_node("Cast", [tensor.name], [name], to=TensorProto.FLOAT)
            graph.node.insert(0, cast)


def corner(record, folder):
    """A whole sheet has extremes that few scenes do, which would waste INT8's levels."""
    path = Path(folder, f"{record.path.parents[1].name}_{record.path.stem}.png")
    Image.fromarray(read_image(record.path)[:TILE, :TILE]).save(path)
    return replace(record, path=path, width=TILE, height=TILE)


model, card = load_model(NAME)
trained_on = load_config(Path(__file__).with_name(f"{SHIPPED[NAME].configs[-1]}.py")).data.root
sheets = [labelled(PREPARED / name, "train") for name in trained_on]
sheets = [own[index] for index in range(4) for own in sheets if index < len(own)][:32]
names = dict.fromkeys(name for family in FAMILIES for name in HELD_OUT[NAME][family])
held_out = [record for name in names for record in labelled(PREPARED / name, "val")]
file = to_onnx(model, card, NAME)[0]
counts = SourceCounts(
    OpenVinoBackend(file, FP32),
    {
        (family, name): labelled(PREPARED / name, "val", [family])
        for family in card.classes
        for name in HELD_OUT[NAME][family]
    },
)
with TemporaryDirectory() as folder:
    seen = [corner(record, folder) for record in sheets]
    file, checks = with_fast_forms(
        file,
        seen,
        held_out,
        passes_too=counts.agree_with,
        clippings=CLIPPED[::-1],  # a starter's sources differ widely, and so do their extremes
        classes=FAMILIES,
        mode="crop",
    )
print(*checks, sep="\n")
if not runs_well(BFLOAT16):
    print("bfloat16, emulated in fp32:")
    if counts.agree_with(OpenVinoBackend(emulating_bfloat16(file), FP32)):
        file = replace(file, checked=(*file.checked, BFLOAT16))
unfolded = onnx.load_from_string(to_onnx(model, card, NAME, folded=False)[0].content)
halve(unfolded.graph)
file = replace(
    file, content=unfolded.SerializeToString(), training=training_record(read_checkpoint(NAME))
)
print(f"{SHIPPED[NAME].exported.write_bytes(file.to_bytes()) / 1e6:.1f} MB")
