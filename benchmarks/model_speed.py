"""The milliseconds for a 1024 px tile on one CPU thread, as `predict` runs it.

Usage: model_speed.py MODEL...

A model is a config, a starter or an ONNX file. Every one runs in OpenVINO and in fp32, without NMS.
One with a faster checked form is timed in that too. The models take turns, so they share any noise.
"""

import sys
import time

from mmrs.inference.backends import open_backend
from mmrs.inference.backends.onnx_file import is_onnx
from mmrs.inference.backends.openvino_runtime import OpenVinoBackend
from mmrs.inference.export.onnx_export import sample_images, to_onnx
from mmrs.models import build_detector
from mmrs.models.card import ModelCard
from mmrs.models.zoo import shipped
from mmrs.settings import load_config, model_settings

SIDE, TURNS = 1024, 5


def backends_of(name):
    if shipped(name) or is_onnx(name):
        forms = (open_backend(name, device="cpu", exact=exact) for exact in (True, False))
        return {backend.precision: backend.specialised() for backend in forms}
    settings = model_settings(load_config(name))
    model = build_detector(settings).eval()
    classes = tuple(map(str, range(model.num_classes)))
    card = ModelCard(classes, 256, "crop", {"test_cfg": settings["test_cfg"]})
    file = to_onnx(model, card, name)[0]
    if not file.takes_any_size:
        file = to_onnx(model, ModelCard(classes, SIDE, "resize", card.model), name)[0]
    return {"fp32": OpenVinoBackend(file).specialised()}


runners = {(name, form): each for name in sys.argv[1:] for form, each in backends_of(name).items()}
tile, seconds = sample_images(SIDE)[:1], {key: [] for key in runners}
for _ in range(TURNS + 1):  # the first compiles
    for key, backend in runners.items():
        started = time.process_time()
        list(backend.decode(tile, 0.99))
        seconds[key].append(time.process_time() - started)
for (name, form), times in seconds.items():
    print(f"{name} in {form}: {1000 * min(times[1:]):.0f} ms")
