"""Acting on a module's import, so that `import mmrs` need not import torch."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

Wrapper = Callable[[ModuleType], AbstractContextManager[None]]


class _WrappingFinder:
    def __init__(self, name: str, wrapper: Wrapper) -> None:
        self.name, self.wrapper = name, wrapper

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == self.name else None
        if spec is None or spec.loader is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            with self.wrapper(module):
                execute(module)

        loader.exec_module = exec_module
        return spec


def around_import(name: str, wrapper: Wrapper) -> None:
    """Run the body of the module `name` inside the context `wrapper(module)`."""
    sys.meta_path.insert(0, _WrappingFinder(name, wrapper))


def when_imported(name: str, patch: Callable[[ModuleType], None]) -> None:
    """Call `patch(module)` once the module `name` is imported, which may be now."""

    @contextmanager
    def then_patch(module: ModuleType) -> Iterator[None]:
        yield
        patch(module)

    if name in sys.modules:
        patch(sys.modules[name])
    else:
        around_import(name, then_patch)
