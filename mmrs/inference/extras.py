"""A clear message for the optional libraries."""

from importlib.util import find_spec

from mmrs.errors import UserError

_MODULES = {
    "geo": ("rasterio", "pyogrio", "shapely"),
    "onnx": ("onnxruntime",),
    "parquet": ("pyarrow",),
    "review": ("rasterio", "pyogrio", "shapely", "flask"),
}


def require_extra(extra: str, purpose: str) -> None:
    missing = [module for module in _MODULES[extra] if not find_spec(module)]
    if missing:
        raise UserError(f"{purpose} needs the {extra} extra: pip install {' '.join(missing)}")
