"""mmengine requires the desktop build of OpenCV, which does not load on a bare server."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from mmrs.compat.import_hooks import around_import
from mmrs.errors import UserError


class OpenCVLoadError(UserError, ImportError):
    pass


@contextmanager
def _naming_the_fix(_: ModuleType) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        if isinstance(error, OpenCVLoadError) or "cannot open shared object" not in str(error):
            raise
        raise OpenCVLoadError(
            f"OpenCV's desktop build does not load on this machine ({error}). Use its headless "
            "build:\n  pip uninstall -y opencv-python && "
            "pip install --force-reinstall --no-deps opencv-python-headless"
        ) from error


def explain_missing_libraries() -> None:
    around_import("cv2", _naming_the_fix)
