"""The metadata of both packages: `mmrs`, and `mmrs-lite`, which lite/setup.py builds from here.

They hold the same code. `mmrs-lite` requires less, and lacks the weights that only PyTorch reads.
"""

import os
import re
from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).resolve().parent


def requirements(name):
    for line in (ROOT / "requirements" / name).read_text().splitlines():
        yield from requirements(line[3:]) if line.startswith("-r ") else [line]


def build(name, description, required, extras, models):
    (version,) = re.findall(r'__version__ = "(.*)"', (ROOT / "mmrs/version.py").read_text())
    configs = {".".join(p.parent.relative_to(ROOT).parts) for p in ROOT.glob("configs/**/*.py")}
    setup(
        name=name,
        version=version,
        description=description,
        long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
        long_description_content_type="text/markdown",
        license_expression="GPL-3.0-or-later",
        python_requires=">=3.10",
        entry_points={"console_scripts": ["mmrs = mmrs.cli:main"]},
        # The configs travel inside the package.
        packages=find_packages(ROOT, include=["mmrs*"]) + sorted(f"mmrs.{c}" for c in configs),
        package_dir={
            "mmrs": os.path.relpath(ROOT / "mmrs"),
            "mmrs.configs": os.path.relpath(ROOT / "configs"),
        },
        package_data={
            "mmrs": ["py.typed"],
            "mmrs.models": models,
            "mmrs.review": ["*.html", "page/*"],
            "mmrs.suites": ["shipped/*.yaml"],
        },
        install_requires=required,
        extras_require={extra: list(requirements(f"{extra}.txt")) for extra in extras},
    )


if __name__ == "__main__":
    build(
        "mmrs",
        "Lightweight object detection in satellite and aerial images, on MMDetection and MMYOLO",
        list(requirements("runtime.txt")),
        ("onnx", "parquet", "tensorboard", "tests"),
        ["overhead*.pth", "overhead*.onnx"],
    )
