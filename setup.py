"""Packaging: the requirement lists, and the configs, which travel inside the package."""

from pathlib import Path

from setuptools import find_packages, setup


def requirements(name):
    return Path("requirements", f"{name}.txt").read_text().splitlines()


config_folders = {".".join(path.parent.parts) for path in Path("configs").rglob("*.py")}

setup(
    packages=find_packages(include=["mmrs*"]) + sorted(f"mmrs.{name}" for name in config_folders),
    package_dir={"mmrs.configs": "configs"},
    package_data={
        "mmrs": ["py.typed"],
        "mmrs.models": ["overhead*.pth", "overhead*.onnx"],
        "mmrs.review": ["report.html", "page/*"],
        "mmrs.suites": ["shipped/*.yaml"],
    },
    install_requires=requirements("runtime"),
    extras_require={
        name: requirements(name)
        for name in ("geo", "onnx", "parquet", "review", "tensorboard", "tests")
    },
)
