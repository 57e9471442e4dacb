"""Where the shipped configs are."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent

# Inside the package when installed from a wheel, beside it in a checkout.
CONFIG_ROOT = next(
    path for path in (_PACKAGE / "configs", _PACKAGE.parent / "configs") if path.is_dir()
)
