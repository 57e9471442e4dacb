"""Quick questions about a file that may be a layer. They need no GIS library, and write nothing."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from mmrs.files import sqlite_uri
from mmrs.layer.schema import (
    CHECKED,
    JOB_TABLE,
    OUTLINES,
    OUTLINES_SUFFIX,
    PLOTS,
    SCENES_TABLE,
    UNLISTED,
    is_ticked,
)


@contextmanager
def _peeking(path: Path) -> Iterator[sqlite3.Connection]:
    """Whatever a file that is no layer makes go wrong ends the block quietly."""
    uri = sqlite_uri(path.absolute()) + "?immutable=1"
    with (
        suppress(sqlite3.Error, TypeError, ValueError, KeyError),
        closing(sqlite3.connect(uri, uri=True)) as file,
    ):
        yield file


def quoted_name(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


def record_table(file: sqlite3.Connection, name: str) -> str:
    """What this file calls a table of the record of its search."""
    query = "SELECT 1 FROM sqlite_master WHERE name = ?"
    is_format_3 = file.execute(query, [JOB_TABLE.removeprefix(UNLISTED)]).fetchall()
    return name.removeprefix(UNLISTED) if is_format_3 else name


def record_format(path: Path) -> int | None:
    """The format of a layer's record of its search.

    A copy that a GIS saved has no record, nor has a layer before format 3.
    """
    if path.is_file():
        with _peeking(path) as file:
            (job,) = file.execute(f"SELECT about FROM {record_table(file, JOB_TABLE)}").fetchone()
            return int(json.loads(job).get("format_version", 3))
    return None


def searched_files(path: Path) -> list[Path]:
    """The scenes of a GeoPackage, if it records them and they are still there."""
    files = set()
    if path.is_file():
        with _peeking(path) as file:
            for (info,) in file.execute(f"SELECT about FROM {record_table(file, SCENES_TABLE)}"):
                paths = (path.parent / each for each in json.loads(info)["paths"])
                files.update([path for path in paths if os.path.exists(path)][:1])
    return sorted(Path(os.path.abspath(file)) for file in files)


def check_tables(file: sqlite3.Connection) -> list[str]:
    """The layers in which a tick checks ground: `plots` and `reviewed`, with any suffix."""
    names = [name for (name,) in file.execute("SELECT table_name FROM gpkg_geometry_columns")]
    query = "SELECT 1 FROM pragma_table_info(?) WHERE lower(name) = ?"
    return [
        name
        for name in sorted(names)
        if name.lower().startswith((PLOTS, OUTLINES))
        and file.execute(query, [name, CHECKED]).fetchall()
    ]


def count_ticks(path: Path) -> int:
    """How many polygons are ticked in an output of `mmrs predict`, or in the outlines beside it."""
    ticks = 0
    if path.suffix.lower() == ".gpkg" and path.is_file():
        with _peeking(path) as file:
            for name in check_tables(file):
                rows = file.execute(f"SELECT {CHECKED} FROM {quoted_name(name)}")
                ticks += sum(is_ticked(value) for (value,) in rows)
    elif path.name.endswith(OUTLINES_SUFFIX) and path.is_file():
        with suppress(ValueError, TypeError, KeyError, AttributeError):
            features = json.loads(path.read_bytes())["features"]
            ticks = sum(is_ticked(each["properties"].get(CHECKED)) for each in features)
    return ticks
