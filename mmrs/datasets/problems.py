"""Everything that is wrong with a dataset, gathered so that it is reported at once."""

import os
import reprlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from mmrs.errors import UserError, for_caller
from mmrs.geometry import CoordinateError
from mmrs.text import first_few

EXAMPLES_PER_CAUSE = 5

_BRIEF = reprlib.Repr()
_BRIEF.maxstring, _BRIEF.maxlevel = 160, 2


class Problem(NamedTuple):
    """`place` is 'line 3', 'annotation 17', or empty where the whole file is meant."""

    file: str
    place: str
    cause: str
    detail: str

    @property
    def where(self) -> str:
        return f"{self.file}, {self.place}" if self.place else self.file


class BadLabel(Exception):
    """Raised by a parser. `cause` is the same for every instance of one mistake."""

    def __init__(self, cause: str, detail: str = "", place: str = "") -> None:
        super().__init__(cause, detail, place)
        self.cause, self.detail, self.place = cause, detail, place


@contextmanager
def refusing(source: object) -> Iterator[None]:
    """Where no report is kept, the first bad label is the error."""
    try:
        yield
    except BadLabel as bad:
        parts = (str(source), bad.place, bad.cause, printable(bad.detail))
        raise UserError(": ".join(filter(None, parts))) from None


class DataError(UserError):
    """A dataset that cannot be used as it is."""

    def __init__(self, root: Path, problems: list[Problem]) -> None:
        self.problems = problems
        super().__init__(f"{root} cannot be used as it is.\n{describe_problems(problems)}")


class Report:
    """Problems stop training. Counts and remarks become the dataset's notes."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.problems: list[Problem] = []
        self.remarks: list[str] = []
        self.formats: list[str] = []  # that the folder holds, the one that is read first
        self.why_no_val = ""
        self._counts: Counter[str] = Counter()
        self._first: dict[str, str] = {}

    @staticmethod
    def joined(reports: Sequence["Report"]) -> "Report":
        """One report, about the folder that holds all of theirs."""
        if len(reports) == 1:
            return reports[0]
        whole = Report(Path(os.path.commonpath([report.root for report in reports])))
        for part in reports:
            whole.remarks += [f"{printable(part.root.name)}: {note}" for note in part.notes()]
            whole.problems += [
                p._replace(file=whole.short(part.root / p.file)) for p in part.problems
            ]
        return whole

    def problem(self, file: Path, cause: str, detail: str = "", place: str = "") -> None:
        self.problems.append(Problem(self.short(file), place, cause, printable(detail)))

    def bad_label(self, file: Path, bad: BadLabel, place: str = "") -> None:
        self.problem(file, bad.cause, bad.detail, bad.place or place)

    def count(self, what: str, file: Path, place: str = "", number: int = 1) -> None:
        if what not in self._first:
            self._first[what] = Problem(self.short(file), place, "", "").where
        self._counts[what] += number

    @contextmanager
    def reading(self, file: Path, place: str = "") -> Iterator[None]:
        """Turn a failure to read or parse `file` into a problem, and carry on."""
        try:
            yield
        except BadLabel as bad:
            self.bad_label(file, bad, place)
        except CoordinateError as error:
            cause = "Coordinates cannot be converted between the labels' CRS and a raster's"
            self.problem(file, cause, str(error)[:200])
        except OSError as error:
            self.problem(file, "A file cannot be opened", error.strerror or str(error))

    def notes(self) -> list[str]:
        counted = [
            f"{what}: {number:,} ({'first: ' if number > 1 else ''}{self._first[what]})."
            for what, number in self._counts.items()
        ]
        choice = len(self.formats) > 1 and (
            f"The folder holds labels as {' and '.join(self.formats)}; {self.formats[0]} was read. "
            "Choose another with --format."
        )
        notes = choice, *self.remarks, self.why_no_val, *counted
        return [for_caller(note) for note in notes if note]

    def short(self, file: Path) -> str:
        inside = file != self.root and file.is_relative_to(self.root)
        return printable(file.relative_to(self.root).as_posix() if inside else str(file))


def describe_problems(problems: list[Problem]) -> str:
    by_cause = defaultdict(list)
    for p in problems:
        by_cause[p.cause].append(f"  {p.where}: {p.detail}" if p.detail else f"  {p.where}")
    return "\n".join(
        f"{cause} ({len(lines):,}):\n" + first_few(lines, EXAMPLES_PER_CAUSE, "\n", "\n  ")
        for cause, lines in by_cause.items()
    )


def printable(text: str) -> str:
    """Escape what a terminal would obey or could not encode."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def quoted(value: object) -> str:
    """A piece of a user's file, short enough for a message however large or deep it is."""
    return _BRIEF.repr(value)
