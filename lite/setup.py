"""`pip install ./lite`: mmrs without PyTorch and OpenMMLab."""

import runpy
from pathlib import Path

packaging = runpy.run_path(str(Path(__file__).resolve().parents[1] / "setup.py"))
packaging["build"](
    "mmrs-lite",
    "Find, check and count objects in satellite and aerial images, without PyTorch",
    # mmengine requires OpenCV's desktop build, which needs libGL. Without it, the headless serves.
    [*packaging["requirements"]("lite.txt"), "opencv-python-headless>=4.11"],
    ("onnx", "parquet"),
    ["overhead*.onnx"],
)
