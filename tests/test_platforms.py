"""What Windows and network drives are documented to do, patched in."""

import errno
import os
import sqlite3
import stat
import tempfile
import threading
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from mmrs import files
from mmrs.datasets import read_dataset
from mmrs.errors import UserError
from mmrs.files import sqlite_uri
from mmrs.imagery import gdal, open_scene
from mmrs.inference.job.files import _kept_if_stopped
from mmrs.inference.job.journal import Journals
from mmrs.overwrite import check_not_an_input
from mmrs.suites import pool


def test_sqlite_opens_a_file_on_a_share(tmp_path):
    share = PureWindowsPath("/" + str(tmp_path / "a b.db"))  # whose first folder is the server
    with pytest.raises(sqlite3.OperationalError):
        sqlite3.connect(share.as_uri(), uri=True)
    sqlite3.connect(sqlite_uri(share), uri=True).execute("CREATE TABLE t (x)").connection.close()
    assert (tmp_path / "a b.db").exists()
    assert sqlite_uri(PureWindowsPath("C:/a.db")) == "file:///C:/a.db"


@pytest.mark.parametrize(("locks", "content"), [(3, "[]\n"), (99, "old")])
def test_a_brief_lock_is_waited_for(tmp_path, monkeypatch, locks, content):
    replace, left = Path.replace, iter(range(locks))

    def locked(self, target):
        if next(left, None) is not None:
            raise PermissionError(errno.EACCES, "used by another process")
        return replace(self, target)

    (path := tmp_path / "a.json").write_text("old")
    monkeypatch.setattr(Path, "replace", locked)
    monkeypatch.setattr(files.time, "sleep", lambda _: None)
    if content == "old":
        with pytest.raises(PermissionError):
            files.write_json(path, [])
    else:
        files.write_json(path, [])
    assert path.read_text() == content and list(tmp_path.iterdir()) == [path]


def test_a_file_is_drafted_with_its_folders_rights(tmp_path):
    """Python gives a folder of mode 700 an owner-only ACL there, and its files inherit that."""
    before = os.umask(0o022)
    try:
        assert stat.S_IMODE(os.stat(tempfile.mkdtemp(dir=tmp_path)).st_mode) == 0o700
        with files.replacing(tmp_path / "a") as staged:
            staged.touch()
            assert stat.S_IMODE(staged.parent.stat().st_mode) == 0o755
    finally:
        os.umask(before)


def test_a_closed_pipe_is_a_task_that_ended_well():
    class Closed:
        def __enter__(self): ...
        def __exit__(self, *_): ...
        def poll(self):
            raise BrokenPipeError

    process = SimpleNamespace(join=lambda: None, exitcode=0)
    assert pool._failure(SimpleNamespace(process=process, errors=Closed())) == ""


def test_a_drive_on_which_every_inode_is_0(scenes, tmp_path, monkeypatch):
    def without_inode(*args, real=os.stat, **kwargs):
        status = real(*args, **kwargs)
        times = {name: getattr(status, name) for name in ("st_mtime_ns", "st_ctime_ns")}
        return os.stat_result((status[0], 0, *status[2:]), times)

    first, second = tmp_path / "a", tmp_path / "b"
    first.touch(), second.touch()
    monkeypatch.setattr(os, "stat", without_inode)
    assert first.samefile(second)
    assert len(read_dataset(scenes).records("train")) == 10
    check_not_an_input(first, [second])
    with pytest.raises(UserError, match="is an input"):
        check_not_an_input(first, [tmp_path / "." / "a"])


def test_a_thread_keeps_its_world_file_while_the_main_one_reads_a_url(tmp_path):
    Image.fromarray(np.zeros((8, 8), np.uint8)).save(tmp_path / "a.png")
    (tmp_path / "a.pgw").write_text("2\n0\n0\n-2\n101\n199\n")
    found = []
    thread = threading.Thread(target=lambda: found.append(open_scene(tmp_path / "a.png")))
    with gdal.environment("https://example.invalid/a.tif"):  # which only sets GDAL's options
        thread.start(), thread.join()
    assert found[0].georeference.transform.c == 100


@pytest.mark.parametrize(
    "error", [OSError(errno.EIO, "Input/output error"), sqlite3.OperationalError("disk I/O error")]
)
def test_an_error_in_writing_is_given_as_it_is(tmp_path, error):
    with pytest.raises(UserError) as refusal, _kept_if_stopped(Journals(tmp_path / "o.csv")):
        raise error
    assert str(error) in str(refusal.value) and "room" not in str(refusal.value)
