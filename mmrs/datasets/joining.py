"""Each of several datasets' own settings, and the classes that it does not label."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from mmrs.datasets.parsing.raw_labels import LABEL, Labels
from mmrs.datasets.parsing.text import to_name
from mmrs.datasets.problems import Report, printable, quoted, refusing
from mmrs.datasets.records import Sampling
from mmrs.errors import UserError

_MOST_WEIGHT, _SCALES = 1000, (0.05, 20)


@dataclass(frozen=True)
class SourceOptions:
    """An entry of `data.sources`."""

    name: str
    # How many times an epoch shows each of its samples, on average.
    weight: float = 1.0
    # The least and greatest multiple of the run's scale at which its images are trained on.
    scale: Sequence[float] = (1.0, 1.0)
    # As `Options.rename`, and applied before it.
    rename: Any = None
    # Classes that it does not label because none is there, so that they are background in it.
    absent: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        def are_within(values: Any, least: float, most: float) -> bool:
            return all(isinstance(x, int | float) and x > 0 and least <= x <= most for x in values)

        if not are_within([self.weight], 0, _MOST_WEIGHT):
            raise UserError(f"{self.setting}.weight must be above 0, and up to {_MOST_WEIGHT:,}.")
        is_pair = isinstance(self.scale, list | tuple) and len(self.scale) == 2
        if not (is_pair and are_within(self.scale, *_SCALES) and self.scale[0] <= self.scale[1]):
            raise UserError(
                f"{self.setting}.scale must be two numbers from {_SCALES[0]} to {_SCALES[1]}, "
                f"the smaller first, and not {self.scale!r}."
            )

    @property
    def setting(self) -> str:
        return f"data.sources.{printable(self.name)}"

    @property
    def sampling(self) -> Sampling:
        own = Sampling(self.name, self.weight, (self.scale[0], self.scale[1]))
        return Sampling() if own[1:] == Sampling()[1:] else own


def options_by_path(paths: Sequence[Path], given: Any) -> list[SourceOptions]:
    """Each dataset's settings. A key of `given` is the end of its path, or of its file's folder."""
    known = [field.name for field in fields(SourceOptions)][1:]
    chosen = [SourceOptions(_shortest_name(path, paths)) for path in paths]
    if not isinstance(given := given or {}, Mapping):
        raise UserError("data.sources must map each dataset's name to its settings.")
    taken: set[int] = set()
    for name, settings in _with_dotted_names(given, known):
        places = [index for index, path in enumerate(paths) if _is_named(path, str(name))]
        if len(places) != 1 or taken.intersection(places):
            raise UserError(
                f"data.sources has {name!r}, which must name just one of the datasets "
                f"{quoted([each.name for each in chosen])}, once. To read others, clear it with "
                "--cfg-options data.sources=None."
            )
        if not isinstance(settings, Mapping) or not set(settings) <= set(known):
            raise UserError(f"data.sources.{name} takes {', '.join(known)}, not {settings!r}.")
        taken.update(places)
        chosen[places[0]] = SourceOptions(str(name), **settings)
    return chosen


def _with_dotted_names(given: Mapping, known: Sequence[str]) -> Iterator[tuple[Any, Any]]:
    """Undo what --cfg-options makes of a name such as a.zip: a mapping in a mapping."""
    for name, settings in given.items():
        inner = settings.items() if isinstance(settings, Mapping) else ()
        rests = {k: v for k, v in inner if k not in known and isinstance(v, Mapping)}
        yield from _with_dotted_names({f"{name}.{k}": v for k, v in rests.items()}, known)
        if not rests:
            yield name, settings
        elif own := {key: value for key, value in inner if key not in rests}:
            yield name, own


def _is_named(path: Path, name: str) -> bool:
    ending = Path(name).parts
    places = (path, path.parent) if path.is_file() else (path,)
    return bool(ending) and any(place.parts[-len(ending) :] == ending for place in places)


def _shortest_name(path: Path, paths: Sequence[Path]) -> str:
    places = (path.parent, path) if path.is_file() else (path,)
    names = ("/".join(place.parts[-n:]) for n in range(1, len(path.parts)) for place in places)
    return next((n for n in names if sum(_is_named(p, n) for p in paths) == 1), str(path))


def apply_source_options(labels: Labels, options: SourceOptions, report: Report) -> None:
    """Call once the sources share their classes, and corrections have joined their labels."""
    given = options.absent if isinstance(options.absent, list | tuple) else [options.absent]
    with refusing(f"{options.setting}.absent"):
        absent = set(labels.classes) if "*" in given else set(map(to_name, given))
    if unknown := sorted(absent - set(labels.classes)):
        raise UserError(
            f"{options.setting}.absent has {unknown[0]!r}, and the classes are "
            f"{quoted(list(labels.classes))}."
        )
    sampling, unlabelled = options.sampling, set[str]()
    for raw in labels.raw_labels:
        raw.sampling = sampling
        if raw.unlabelled:
            boxed = {labels.classes[int(n)] for n in set(raw.table[:, LABEL].tolist()) if n >= 0}
            if settled := raw.unlabelled & (absent | boxed):
                raw.unlabelled -= settled
            unlabelled |= raw.unlabelled
    if names := [name for name in labels.classes if name in unlabelled]:
        report.remarks.append(
            f"{printable(options.name)} does not label {quoted(names)}, so in its images these are "
            "neither background nor scored. Any that is not there can be listed in "
            f"{options.setting}.absent."
        )
