"""What a job has found so far, on disk, so that a stop loses nothing and memory stays flat.

Each rank adds to a database of its own. Rank 0 folds them into one, before and after the search.
"""

import json
import shutil
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock, Timeout

from mmrs.errors import UserError
from mmrs.files import sqlite_uri, write_json
from mmrs.geometry import Boxes, Objects
from mmrs.layer.schema import pack_objects, unpack_objects
from mmrs.overwrite import OWN_FOLDER

_TABLES = {
    "plans": "image TEXT PRIMARY KEY, tiles, zoom, notes",
    "tiles": "image TEXT, number INT, found, blank, patch, holes, PRIMARY KEY (image, number)",
    "merged": "image TEXT, number INT, found, PRIMARY KEY (image, number)",
    "sheets": "image TEXT PRIMARY KEY, boxes",
}
_FOLDED, _LEFT_OUT = "all.db", "left_out.json"


class TilePlan(NamedTuple):
    tiles: np.ndarray
    zoom: tuple[float, float] | None
    notes: list[str]


class SearchedTile(NamedTuple):
    number: int  # in its image's plan
    found: Objects | None  # these two as in `TileView`
    blank: np.ndarray | None
    patch: bytes | None  # its part of the preview
    holes: list[list[int]]  # xyxy of each unreadable block and, in a mosaic, its sheet's number


class Journal:
    """One database. An image's key stands for its content and for every setting."""

    def __init__(self, path: Path, read_only: bool = False) -> None:
        uri = sqlite_uri(path.absolute()) + ("?immutable=1" if read_only else "")
        self.file = sqlite3.connect(uri, uri=True)
        if not read_only:
            # Whole after a power cut with no sync at each batch, and fit for a network's disk.
            for setting in ("locking_mode=EXCLUSIVE", "journal_mode=WAL", "synchronous=NORMAL"):
                self.file.execute(f"PRAGMA {setting}")
            for name, columns in _TABLES.items():
                self.file.execute(f"CREATE TABLE IF NOT EXISTS {name} ({columns})")

    def close(self) -> None:
        self.file.close()

    def plan(self, image: str) -> TilePlan | None:
        query = "SELECT tiles, zoom, notes FROM plans WHERE image = ?"
        for tiles, zoom, notes in self.file.execute(query, [image]):
            return TilePlan(
                np.frombuffer(tiles, np.int64).reshape(-1, 4), *map(json.loads, (zoom, notes))
            )
        return None

    def add(
        self, plans: Iterable[tuple[str, TilePlan]], tiles: Iterable[tuple[str, SearchedTile]]
    ) -> None:
        """Save these, each after its image's key."""
        planned = (
            (image, plan.tiles.astype(np.int64).tobytes(), *map(json.dumps, plan[1:]))
            for image, plan in plans
        )
        rows = (
            (
                image,
                number,
                None if found is None else _pack_found(found),
                None if blank is None else _pack_mask(blank),
                patch,
                json.dumps(holes),
            )
            for image, (number, found, blank, patch, holes) in tiles
        )
        with self.file:
            self.file.executemany("REPLACE INTO plans VALUES (?, ?, ?, ?)", planned)
            self.file.executemany("REPLACE INTO tiles VALUES (?, ?, ?, ?, ?, ?)", rows)

    def tiles(self, image: str) -> Iterator[SearchedTile]:
        query = "SELECT * FROM tiles WHERE image = ? ORDER BY number"
        for _, number, found, blank, patch, holes in self.file.execute(query, [image]):
            yield SearchedTile(
                number,
                None if found is None else _unpack_found(found),
                None if blank is None else _unpack_mask(blank),
                patch,
                json.loads(holes),
            )

    def finished(self, image: str) -> set[int]:
        """A tile with a hole is tried again: a link may be back."""
        query = "SELECT number FROM tiles WHERE image = ? AND holes = '[]'"
        return {number for (number,) in self.file.execute(query, [image])}

    def count_tiles(self, image: str) -> int:
        query = "SELECT count(*) FROM tiles WHERE image = ?"
        return self.file.execute(query, [image]).fetchone()[0]

    def has_tiles(self) -> bool:
        return bool(self.file.execute("SELECT 1 FROM tiles LIMIT 1").fetchall())

    def holes(self, image: str) -> list[tuple[int, ...]]:
        lists = self.file.execute("SELECT DISTINCT holes FROM tiles WHERE image = ?", [image])
        return sorted({tuple(hole) for (text,) in lists for hole in json.loads(text)})

    def set_sheets(self, mosaic: str, boxes: Mapping[str, list[int]]) -> None:
        """Note where each sheet lies, by its key, and drop the tiles on any that has changed."""
        rows = self.file.execute("SELECT boxes FROM sheets WHERE image = ?", [mosaic]).fetchall()
        before, plan = json.loads(rows[0][0]) if rows else {}, self.plan(mosaic)
        tiles = Boxes(plan.tiles if plan else ())
        with self.file:
            for key in before.keys() ^ boxes.keys() if plan else ():
                is_under = tiles.clipped(*(before.get(key) or boxes[key])).has_area
                stale = ((mosaic, number) for number in np.flatnonzero(is_under).tolist())
                self.file.executemany("DELETE FROM tiles WHERE image = ? AND number = ?", stale)
            self.file.execute("REPLACE INTO sheets VALUES (?, ?)", (mosaic, json.dumps(boxes)))

    def forget_merged(self) -> None:
        with self.file:
            self.file.execute("DELETE FROM merged")

    def add_merged(self, parts: Iterable[tuple[str, Objects]]) -> None:
        """Set detections aside, each part after its image's key, so that memory stays flat."""
        with self.file:
            for number, (image, part) in enumerate(parts):
                row = image, number, pack_objects(part)
                self.file.execute("INSERT INTO merged VALUES (?, ?, ?)", row)

    def merged(self, image: str) -> Iterator[Objects]:
        query = "SELECT found FROM merged WHERE image = ? ORDER BY number"
        return (unpack_objects(found) for (found,) in self.file.execute(query, [image]))


class Journals:
    """Those of one output file."""

    def __init__(self, out: Path) -> None:
        self.out, self.folder = out, out.parent / OWN_FOLDER / "unfinished" / out.name
        self.is_needed = True

    @contextmanager
    def held(self) -> Iterator[None]:
        """Lock the folder, on rank 0. It is removed at the end, unless it holds unfinished work."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.folder / "lock", timeout=0)
            lock.acquire()
        except Timeout:
            raise UserError(f"Another job is writing {self.out}.") from None
        except OSError as error:
            raise UserError(f"Cannot write in {self.out.parent}: {error.strerror}.") from error
        self.is_needed = any(self.folder.glob("*.db"))
        try:
            yield
        finally:
            lock.release()
            if not self.is_needed:
                shutil.rmtree(self.folder, ignore_errors=True)
                with suppress(OSError):
                    self.folder.parent.rmdir()
                    self.folder.parent.parent.rmdir()

    def of_rank(self, rank: int) -> closing[Journal]:
        self.folder.mkdir(parents=True, exist_ok=True)
        return closing(Journal(self.folder / f"rank{rank}.db"))

    def earlier(self) -> Journal | None:
        """What was folded before the search. Every rank may read it at once."""
        path = self.folder / _FOLDED
        return Journal(path, read_only=True) if path.exists() else None

    def fold(self) -> None:
        for path in sorted(self.folder.glob("rank*.db")):
            Journal(path).close()  # takes in the log of a process that was killed
            if Path(f"{path}-wal").exists():  # SQLite closes in silence if it cannot
                raise sqlite3.OperationalError("the log of its progress could not be saved")
            if not (self.folder / _FOLDED).exists():
                path.rename(self.folder / _FOLDED)
                continue
            with self.folded() as whole, whole.file:
                whole.file.execute("ATTACH ? AS part", [sqlite_uri(path.absolute())])
                for table in _TABLES:
                    whole.file.execute(f"REPLACE INTO {table} SELECT * FROM part.{table}")
            path.unlink()
        if Path(self.folder, f"{_FOLDED}-wal").exists():
            Journal(self.folder / _FOLDED).close()

    @property
    def left_out(self) -> set[str]:
        """The images that the output lacks, in whole or in part, if this job has written it."""
        path = self.folder / _LEFT_OUT
        return set(json.loads(path.read_text())) if path.exists() else set()

    def note_left_out(self, names: Iterable[str]) -> None:
        write_json(self.folder / _LEFT_OUT, sorted(names))

    def folded(self) -> closing[Journal]:
        return closing(Journal(self.folder / _FOLDED))


def _pack_found(found: Objects) -> bytes:
    """A tile's low-confidence objects, which are marked `ignored`, get a negative score."""
    return pack_objects(replace(found, scores=np.where(found.ignored, -found.scores, found.scores)))


def _unpack_found(content: bytes) -> Objects:
    found = unpack_objects(content)
    return replace(found, scores=np.abs(found.scores), ignored=found.scores < 0)


def _pack_mask(mask: np.ndarray) -> bytes:
    return np.packbits(mask[:1, :1] if mask.all() else mask).tobytes()


def _unpack_mask(content: bytes) -> np.ndarray:
    cells = np.unpackbits(np.frombuffer(content, np.uint8)).view(bool)
    side = 1 if len(content) == 1 else round(len(cells) ** 0.5)
    return cells[: side**2].reshape(side, side)
