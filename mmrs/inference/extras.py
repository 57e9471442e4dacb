"""A clear message for the optional libraries."""

from importlib.util import find_spec

from mmrs.errors import UserError


def require_package(name: str, purpose: str) -> None:
    if not find_spec(name):
        raise UserError(f"{purpose} needs one more package: pip install {name}")
