"""YOLO26n, tiled by SAHI at its defaults, for predict_speed.py. Run it in Ultralytics' Python.

With a folder, it exports the network there and prints the two forms. With a form, a scene and a
slice's side too, it predicts; a side of 0 leaves that to SAHI.
The weights are random, so it finds nothing and has no boxes to merge, which favours it.
"""

import sys
from pathlib import Path

import cv2
import numpy as np

sys.modules["openvino_telemetry"] = None

if len(sys.argv) == 2:
    from ultralytics import YOLO

    images = Path(sys.argv[1], "images/val")
    images.mkdir(parents=True)
    for number in range(4):
        cv2.imwrite(
            images / f"{number}.jpg", np.random.default_rng(number).random((64, 64, 3)) * 255
        )
    (data := Path(sys.argv[1], "data.yaml")).write_text(
        "train: images/val\nval: images/val\nnames: [a]"
    )
    YOLO("yolo26n.yaml").save("yolo26n.pt")
    forms = ({}, {"int8": True, "data": str(data)})
    print("", *[YOLO("yolo26n.pt").export(format="openvino", **f) for f in forms])
else:
    from PIL import Image
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    Image.MAX_IMAGE_PIXELS = None
    model = AutoDetectionModel.from_pretrained("ultralytics", sys.argv[2])
    sides = dict.fromkeys(("slice_height", "slice_width"), int(sys.argv[4]) or None)
    print(len(get_sliced_prediction(sys.argv[3], model, **sides).object_prediction_list))
