#!/usr/bin/env python3
"""Write the form of the packed starter that a CPU predicts with. It needs VNNI and bfloat16.

Usage: export.py SIMD_FOLDER
"""

import sys
from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from mmrs import read_dataset
from mmrs.engine.exporting import training_record
from mmrs.inference.export.fast_forms import with_fast_forms
from mmrs.inference.export.onnx_export import to_onnx
from mmrs.models.checkpoints import load_model, read_checkpoint
from mmrs.models.zoo import SHIPPED

NAME = "overhead"
SIMD_GSD = 0.1  # as pack.py estimates it, so that the images are resampled as scenes would be


def halve(graph):
    """Store in half precision the kernels that the checkpoint does, which loses nothing."""
    for tensor in graph.initializer:
        values, name = numpy_helper.to_array(tensor), tensor.name
        if values.ndim == 4 and np.array_equal(half := values.astype(np.float16), values):
            tensor.CopyFrom(numpy_helper.from_array(half, f"{name}.half"))
            cast = helper.make_node("Cast", [tensor.name], [name], to=TensorProto.FLOAT)
            graph.node.insert(0, cast)


data, (model, card) = read_dataset(sys.argv[1]), load_model(NAME)
# Not the test list, which is SIMD's role of validation.
checked_on = data.splits["val"] + data.splits["train"][::2]
file, checks = with_fast_forms(
    to_onnx(model, card, NAME)[0], data.splits["train"][1::2], checked_on, image_gsd=SIMD_GSD
)
print(*checks, sep="\n")
unfolded = onnx.load_from_string(to_onnx(model, card, NAME, folded=False)[0].content)
halve(unfolded.graph)
file = replace(
    file, content=unfolded.SerializeToString(), training=training_record(read_checkpoint(NAME))
)
print(f"{SHIPPED[NAME].exported.write_bytes(file.to_bytes()) / 1e6:.1f} MB")
