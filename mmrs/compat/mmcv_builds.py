"""mmcv and mmcv-lite install into one folder, so an environment may hold parts of both."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from mmrs.errors import UserError

EXTENSION = "mmcv._ext"


class MmcvVersionError(UserError, ImportError):
    pass


def has_own_extension() -> bool:
    """Whether mmcv's compiled operators are there, and of the same release as its Python."""
    if find_spec(EXTENSION) is None:
        return False
    from importlib.metadata import distributions

    return sys.modules["mmcv"].__version__ in {each.version for each in distributions(name="mmcv")}


@contextmanager
def requiring_mmcv_2_0(_: ModuleType) -> Iterator[None]:
    """mmyolo's own assertion names a range of versions, and no way to get one."""
    if not (version := import_module("mmcv").__version__).startswith("2.0."):
        raise MmcvVersionError(
            f"mmcv {version} is installed, and mmyolo needs 2.0. Use an environment for mmrs "
            "alone, or replace it:\n  pip uninstall -y mmcv mmcv-lite && "
            "pip install mmcv-lite==2.0.1"
        )
    yield
