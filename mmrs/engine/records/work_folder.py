"""A run's folder: one run at a time, and never over another's results."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from mmrs.errors import UserError
from mmrs.files import STAGING_PREFIX

LAST, BEST, METRICS = "last.pth", "best.pth", "metrics.json"
EXPORTED = "model.onnx"
TEST, TEST_TTA = "test", "test_tta"
EPOCHS = "epoch_*.pth"


def checkpoint_to_resume(folder: Path, resume: bool | str | Path | None) -> Path | None:
    """What `--resume` means in this folder. Refuses to train over results that are there."""
    results = [path.name for name in (LAST, BEST, METRICS, EPOCHS) for path in folder.glob(name)]
    if isinstance(resume, str | Path):
        if not results or Path(resume).resolve().parent == folder.resolve():
            return Path(resume)
    elif resume and LAST in results:
        return folder / LAST
    elif resume and set(results) - {BEST, EPOCHS.replace("*", "1")}:
        raise UserError(
            f"{folder} holds a run's results but not its {LAST}, so the run cannot be continued. "
            "Choose another folder with --work-dir."
        )
    # A run that is killed as it saves its first epoch can leave those files alone.
    elif resume or not results:
        return None
    raise UserError(
        f"{folder} already holds a run ({results[0]}). Continue it with --resume, or choose "
        "another folder with --work-dir."
    )


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder. The operating system lets go of it when the process dies."""
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise UserError(
            f"another run is training in {folder}. Choose another folder with --work-dir."
        ) from None
    try:
        for leftover in folder.glob(f"{STAGING_PREFIX}*"):
            shutil.rmtree(leftover, ignore_errors=True)
        yield
    finally:
        lock.release()
