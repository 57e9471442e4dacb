"""Reading suites: YAML files that list a table's rows, its columns and the published figures."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from mmrs.datasets.parsing.text import TextLoader
from mmrs.datasets.problems import refusing
from mmrs.errors import UserError
from mmrs.settings import find_config, flatten
from mmrs.settings.loading import parse_value
from mmrs.suites.columns import CLASS_PREFIX, COSTS, FLOPS_SIZE, NAMES, PER_CLASS, SCORES

SUITE_ROOT = Path(__file__).parent / "shipped"
DEFAULT_COLUMNS = ("AP50", "AP", "params", "gflops", "fps", "latency")
MAX_FILE_BYTES = 2**20
_SUITE_KEYS = (
    "title", "columns", "rows", "notes", "compare", "full_data", "size", "counts", "modules",
    "figure",
)  # fmt: skip


class FullData(NamedTuple):
    """The data that the published figures come from, against which a run is called a subset."""

    name: str
    format: str
    train: int
    test: int


@dataclass(frozen=True)
class Variant:
    """A config with a row's own options. Rows that have equal ones share their runs."""

    path: Path
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)

    @property
    def name(self) -> str:
        """The name of its runs' folder: readable, and distinct for any other options."""
        if not self.options:
            return self.path.stem
        ordered = sorted(self.options.items())
        words = "-".join(f"{key.rpartition('.')[2]}={value}" for key, value in ordered)
        digest = hashlib.sha256(json.dumps(ordered).encode()).hexdigest()[:6]
        return f"{self.path.stem}-{re.sub(r'[^A-Za-z0-9=.-]+', '_', words)[:40]}-{digest}"


@dataclass(frozen=True)
class Row:
    """A row with neither config nor results is only quoted. Figures keep the digits as printed."""

    name: str
    config: Variant | None
    published: Mapping[str, str]
    baseline: str = ""
    module: str = ""
    note: str = ""
    results: tuple[Path, ...] = ()  # another tool's, a file for each seed
    stated: Mapping[str, str] = field(default_factory=dict)  # its costs, as that tool counts them
    uses: tuple[str, ...] = ()  # of the suite's modules


@dataclass(frozen=True)
class Suite:
    name: str
    title: str
    columns: tuple[str, ...]
    rows: tuple[Row, ...]
    notes: tuple[str, ...]
    compare: tuple[str, ...]
    full_data: FullData | None
    size: int
    as_papers: bool = False  # whether costs are counted as the two papers count them
    modules: tuple[str, ...] = ()  # that an ablation switches
    images: Mapping[str, str] = field(default_factory=dict)  # to draw, with their captions
    score_thr: float | None = None  # to draw them at

    @property
    def compared(self) -> list[Row]:
        """The rows that are drawn side by side."""
        rows = {row.name: row for row in self.rows if row.config}
        return [rows[name] for name in self.compare or list(rows)[:2]]

    @property
    def needs_training(self) -> bool:
        return any(key in (*SCORES, PER_CLASS, "latency") for key in self.columns)


def shipped_suites() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SUITE_ROOT.glob("*.yaml"))}


def load_suites(names: Sequence[str]) -> list[Suite]:
    """A name is a YAML file, a shipped suite, or `all` for every table of both papers."""
    shipped = shipped_suites()
    paths = []
    for name in names:
        if Path(name).is_file():
            paths.append(Path(name).resolve())
        elif name == "all":
            paths += [path for stem, path in shipped.items() if "-table" in stem]
        elif name in shipped:
            paths.append(shipped[name])
        else:
            raise UserError(f"{name} is neither a suite file nor one of: all, {', '.join(shipped)}")
    suites = [load_suite(path) for path in dict.fromkeys(paths)]
    # Both name folders in the work folder.
    _refuse_repeats([suite.name for suite in suites], "suite files are named")
    configs = {row.config.path for suite in suites for row in suite.rows if row.config}
    _refuse_repeats([config.stem for config in configs], "config files are named")
    return suites


def load_suite(path: Path) -> Suite:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"a suite may have {MAX_FILE_BYTES >> 20} MiB at most")
        with refusing(""):
            return _suite(yaml.load(path.read_bytes(), TextLoader), path)
    except (UserError, yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{path}: {error}") from error


def _suite(content: Any, path: Path) -> Suite:
    fields = _mapping(content, _SUITE_KEYS, "the suite")
    columns = _texts(fields.get("columns", DEFAULT_COLUMNS), "columns")
    if unknown := [key for key in columns if key not in NAMES]:
        raise UserError(f"there is no column {unknown[0]!r}; choose from {', '.join(NAMES)}")
    if not isinstance(fields.get("rows"), list) or not fields["rows"]:
        raise UserError("rows must be a list with at least one row")
    rows = tuple(_row(row, n, columns, path.parent) for n, row in enumerate(fields["rows"], 1))
    _refuse_repeats([row.name for row in rows], "rows are named")
    compare = _texts(fields.get("compare", []), "compare")
    for name in compare:
        if name not in [row.name for row in rows if row.config]:
            raise UserError(f"{name!r} is not the name of a row that has a config")
    for name in (row.baseline for row in rows if row.baseline):
        if name not in [row.name for row in rows if row.config or row.results]:
            raise UserError(f"{name!r} is not the name of a row that has a config or results")
    used = tuple(dict.fromkeys(name for row in rows for name in row.uses))
    modules = _texts(fields.get("modules", used), "modules")
    if unknown := [name for name in used if name not in modules]:
        raise UserError(f"a row uses {unknown[0]!r}, which modules does not list")
    if (counts := fields.get("counts", "all")) not in ("all", "papers"):
        raise UserError(f"counts is all or papers, not {counts!r}")
    figure = _mapping(fields.get("figure", {}), ("images", "score"), "figure")
    return Suite(
        name=path.stem,
        title=_text(fields.get("title", path.stem), "title"),
        columns=tuple(dict.fromkeys(columns)),
        rows=rows,
        notes=_texts(fields.get("notes", []), "notes"),
        compare=compare,
        full_data=_full_data(fields["full_data"]) if "full_data" in fields else None,
        size=_count(fields.get("size", str(FLOPS_SIZE)), "size"),
        as_papers=counts == "papers",
        modules=modules,
        images=_captions(figure.get("images", [])),
        score_thr=_score(figure["score"]) if "score" in figure else None,
    )


def _captions(images: Any) -> dict[str, str]:
    if isinstance(images, dict):
        return {name: _text(caption, f"the caption of {name}") for name, caption in images.items()}
    return dict.fromkeys(_texts(images, "the figure's images"), "")


def _score(value: Any) -> float:
    if not re.fullmatch(r"0?\.[0-9]+", _text(value, "the figure's score")):
        raise UserError(f"the figure's score must be between 0 and 1, not {value!r}")
    return float(value)


def _row(content: Any, number: int, columns: Collection[str], folder: Path) -> Row:
    where = f"row {number}"
    keys = ("name", "config", "baseline", "module", "note")
    content = {"config": content} if isinstance(content, str) else content
    fields = _mapping(content, (*keys, "published", "results", "stated", "uses", "options"), where)
    name, config, baseline, module, note = (
        _text(fields.get(key, ""), f"{key} in {where}") for key in keys
    )
    files = fields.get("results", [])
    files = _texts([files] if isinstance(files, str) else files, f"results in {where}")
    if (files and config) or ("stated" in fields and not files):
        raise UserError(f"{where} has either a config, or results with their stated costs")
    if not name and not config:
        raise UserError(f"{where} needs a config or a name")
    beside = folder / config.replace("\\", "/")
    path = find_config(beside if beside.is_file() else config).resolve() if config else None
    if "options" in fields and not path:
        raise UserError(f"{where} has options, and no config for them to change")
    options = _options(fields.get("options", {}), f"options in {where}", folder)
    published = _published(fields.get("published", {}), columns, where)
    return Row(
        name or beside.stem,
        Variant(path, options) if path else None,
        published,
        baseline,
        module,
        note,
        results=tuple(folder / file.replace("\\", "/") for file in files),
        stated=_published(fields.get("stated", {}), set(columns) & set(COSTS), where, "stated"),
        uses=_texts(fields.get("uses", []), f"uses in {where}"),
    )


def _options(content: Any, where: str, folder: Path) -> dict[str, Any]:
    if not isinstance(content, dict):
        raise UserError(f"{where} must be a mapping, such as {{train_cfg.max_epochs: 100}}")

    def typed(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: typed(item) for key, item in value.items()}
        if isinstance(value, list):
            return [typed(item) for item in value]
        return None if value in ("", "~", "null") else parse_value(value)

    texts = flatten(content)
    if taken := [key for key in ("work_dir", "randomness.seed", "device") if key in texts]:
        raise UserError(f"{where} cannot set {taken[0]}, which the command's flags choose")
    options = {key: typed(value) for key, value in texts.items()}
    for key in ("data.root", "weights"):
        if isinstance(text := texts.get(key), str) and text:
            beside = folder / text.replace("\\", "/")
            if key == "data.root" or beside.is_file():
                options[key] = str(beside)
    return ({"data.format": "auto"} if "data.root" in options else {}) | options


def _published(
    content: Any, columns: Collection[str], where: str, key: str = "published"
) -> dict[str, str]:
    known = [key for key in columns if key != PER_CLASS]
    if PER_CLASS in columns and isinstance(content, dict):
        known += [key for key in content if key.startswith(CLASS_PREFIX)]
    fields = _mapping(content, known, f"{key} in {where}")
    figures = {key: _text(value, f"{key} in {where}") for key, value in fields.items()}
    for key, figure in figures.items():
        if key != "output" and not re.fullmatch(r"[0-9]*\.?[0-9]+", figure):
            raise UserError(f"{key} in {where} must be a number such as 82.3, not {figure!r}")
    return figures


def _full_data(content: Any) -> FullData:
    fields = _mapping(content, FullData._fields, "full_data")
    name, layout = (_text(fields.get(key), f"{key} in full_data") for key in ("name", "format"))
    train, test = (_count(fields.get(key), f"{key} in full_data") for key in ("train", "test"))
    return FullData(name, layout, train, test)


def _mapping(content: Any, keys: Collection[str], where: str) -> dict[str, Any]:
    """The entries that have a value."""
    if not isinstance(content, dict):
        raise UserError(f"{where} must be a mapping with keys from: {', '.join(keys)}")
    if unknown := [key for key in content if key not in keys]:
        raise UserError(f"{where} has the key {unknown[0]!r}; it may have: {', '.join(keys)}")
    return {key: value for key, value in content.items() if value not in ("", "~", "null")}


def _text(value: Any, where: str) -> str:
    if not isinstance(value, str):
        raise UserError(f"{where} must be one value")
    return " ".join(value.split())


def _texts(values: Any, where: str) -> tuple[str, ...]:
    if not isinstance(values, list | tuple):
        raise UserError(f"{where} must be a list, such as [a, b]")
    return tuple(_text(value, f"each entry of {where}") for value in values)


def _count(value: Any, where: str) -> int:
    if not re.fullmatch("[1-9][0-9]{0,8}", _text(value, where)):
        raise UserError(f"{where} must be a whole number above 0, not {value!r}")
    return int(value)


def _refuse_repeats(names: list[str], what: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(f"two {what} {repeated[0]!r}; rename one")
