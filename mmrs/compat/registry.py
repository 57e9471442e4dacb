"""Limiting what mmengine's registries will look up."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from mmengine import Registry


@contextmanager
def checking_names(check: Callable[[str], None]) -> Iterator[None]:
    """Call `check(name)` before each look-up, which would import what a dotted name points to."""
    upstream = Registry.get

    def get(self: Registry, key: str) -> Any:
        check(key)
        return upstream(self, key)

    Registry.get = get
    try:
        yield
    finally:
        Registry.get = upstream
