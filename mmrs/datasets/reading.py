"""From paths to a validated dataset."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from mmrs.datasets.checks.image_scan import Depth, ImageInfo, inspect_images
from mmrs.datasets.checks.points import grow_points
from mmrs.datasets.checks.validation import make_records
from mmrs.datasets.formats.recognition import PAPERS
from mmrs.datasets.joining import apply_source_options, options_by_path
from mmrs.datasets.options import Options, as_new_names
from mmrs.datasets.parsing.raw_labels import RawLabels
from mmrs.datasets.problems import DataError, Problem, Report, printable, quoted
from mmrs.datasets.records import SPLITS, LabelledData, Record, Roles, content_digest
from mmrs.datasets.renaming import drop_unseen_classes, unite_classes
from mmrs.datasets.sources import (
    DataSource,
    archives_beside,
    by_split,
    corrections_beside,
    read_source,
)
from mmrs.datasets.splits.holding_out import (
    LEAST_HELD_OUT,
    chosen_roles,
    classes_of,
    hold_out,
    usual_roles,
)
from mmrs.datasets.splits.leakage import Leakage
from mmrs.datasets.splits.lone_scene import cut_lone_scene, is_lone_scene
from mmrs.datasets.splits.plots import cut_plots
from mmrs.errors import UserError
from mmrs.memory import collection_paused

Paths = str | Path | Sequence[str | Path]
Splits = dict[str, list[Record]]


class Survey(NamedTuple):
    data: LabelledData
    problems: list[Problem]
    leakage: Leakage
    # The images that mmrs, and not the data, chose for validation.
    held_out: set[Record]


def read_dataset(
    path: Paths,
    format: str | None = None,
    *,
    trained_on: Collection[str] = (),
    model_classes: Collection[str] = (),
    **options: Any,
) -> LabelledData:
    """Read a dataset in place, or raise `DataError` with everything that is wrong with it.

    `path` is a folder, or the one file in it that holds or describes the labels, or a list of
    these to read as one. `format` is what is expected there; None recognises it. `trained_on` is
    from an earlier run's `LabelledData.trained_on`, and `rename` may name `model_classes` too. The
    other keywords are those of `Options`. A dataset of one large scene is cut in two, to have
    something to validate on.
    """
    data, problems, *_ = survey(path, format, None, trained_on, model_classes, **options)
    if problems:
        raise DataError(data.root, problems)
    return cut_windows(data, trained_on, by_ground=not options.get("before_format_4"))


def cut_windows(
    data: LabelledData, trained_on: Collection[str] = (), by_ground: bool = True
) -> LabelledData:
    """Cut plots and lone scenes out as images, of which some are held out for validation."""
    cut = cut_plots(data, trained_on, by_ground)
    if by_ground and not cut.roles.val and cut is not data:
        # No plot can be held out where whole scenes, or the plots of other dates, cover them all.
        whole = data.mapped(lambda record: replace(record, plots=()))
        if len(data.all_records) > 1 and is_lone_scene(whole):
            strip = cut_lone_scene(whole, trained_on)
            return strip if strip.roles.val else cut
    return cut_lone_scene(cut, trained_on) if is_lone_scene(cut) else cut


def survey(
    path: Paths,
    format: str | None = None,
    depth: Depth | None = None,
    trained_on: Collection[str] = (),
    model_classes: Collection[str] = (),
    **settings: Any,
) -> Survey:
    """Return what can be read of a dataset, and what is wrong. A lone scene is left whole."""
    options = Options(**settings)
    paths = _absolute_paths(path)
    sources, report = _read_sources(paths, format, options, model_classes)
    roots = tuple(dict.fromkeys(source.folder.root for source in sources))
    inputs = tuple(dict.fromkeys([*paths, *(file for s in sources for file in s.inputs)]))
    sources = [source for source in sources if source.labels.raw_labels] or sources[:1]

    first = sources[0].labels
    is_paper = len(sources) == 1 and first.format in PAPERS
    stated = {raw.split for raw in first.raw_labels}
    as_in_papers = is_paper and first.tested_each_epoch and {"train", "test"} <= stated
    # Where roles are chosen, the splits are meant as they are.
    may_split = not as_in_papers and "val" not in (options.roles or {})
    depth = depth or Depth()
    if may_split and any(source.lacks_val for source in sources):
        depth = depth._replace(descriptors=True)
    parts, leakage = _records_of(sources, depth, options, report, is_paper)
    _check_has_boxes(parts, sources, paths[0], report)

    seen = _already_trained(parts, trained_on)
    held_out: set[Record] = set()
    if may_split:
        parts, held_out = _hold_out_each(parts, sources, leakage, seen, options, report)
    splits, renewed = _joined_splits(parts)
    held_out, seen = ({renewed[r] for r in group if r in renewed} for group in (held_out, seen))
    roles = _choose_roles(splits, as_in_papers, options, report)
    _check_roles(roles, splits, seen, report)
    _note_spellings(first.classes, report)
    for role in roles:
        splits = _with_unique_ids(role, splits, report)

    if is_paper and first.name:
        name = first.name(splits) + ("-relabelled" if options.rename else "")
    else:
        name = "+".join(_own_name(s.folder.root, len(s.labels.raw_labels)) for s in sources)[:200]
    data = LabelledData(
        root=report.root,
        name=name,
        format="+".join(dict.fromkeys(source.labels.format for source in sources)),
        classes=tuple(first.classes),
        splits=splits,
        roles=roles,
        notes=report.notes(),
        protocol=first.protocol if is_paper else "auto",
        category_ids=first.category_ids,
        roots=roots,
        inputs=inputs,
        why_no_val=report.why_no_val,
    )
    return Survey(data, report.problems, leakage, held_out)


def _absolute_paths(path: Paths) -> list[Path]:
    given = [path] if isinstance(path, str | os.PathLike) else path
    paths = list(dict.fromkeys(Path(os.path.abspath(Path(each).expanduser())) for each in given))
    if not paths:
        raise UserError("No dataset was given.")
    return paths


def _read_sources(
    paths: list[Path], format: str | None, options: Options, model_classes: Collection[str]
) -> tuple[list[DataSource], Report]:
    """Each path's raw labels, under one list of classes, with checked ground over older labels."""
    settings = options_by_path(paths, options.sources)
    with collection_paused():
        sources = [read_source(path, format, options) for path in paths]
        for path, source, setting in list(zip(paths, sources, settings, strict=True)):
            is_whole = path.is_dir() or path.suffix.lower() == ".zip"
            zipped = archives_beside(source, format, options) if is_whole else []
            sources, settings = [*sources, *zipped], [*settings, *[setting] * len(zipped)]
        if format is None:
            for source, setting in list(zip(sources, settings, strict=True)):
                if corrections := corrections_beside(source, options):
                    sources.append(corrections)
                    settings.append(replace(setting, rename=None))
    report = Report.joined([source.report for source in sources])
    every = [source.labels for source in sources]
    if not report.problems:  # Else some classes may be unread.
        for labels, setting in zip(every, settings, strict=True):
            unite_classes([labels], as_new_names(setting.rename, f"{setting.setting}.rename"))
        unite_classes(every, options.new_names, model_classes)
    elif len(sources) > 1:
        unite_classes(every, {})
    if options.before_format_4:  # which took saved predictions to be of every class
        for raw in (raw for labels in every for raw in labels.raw_labels if raw.is_predicted):
            raw.unlabelled = frozenset()
    has_vectors = any(labels.format == "vector" for labels in every)
    if has_vectors:
        # Imported here, since other labels are read without the GIS libraries.
        from mmrs.datasets.reviewing import apply_corrections, gather_checks

        raw_labels, is_confirmed = (
            [labels.raw_labels for labels in every],
            options.confirms_corrections,
        )
        sources = _with_raw_labels(
            sources, apply_corrections(raw_labels, every[0].classes, is_confirmed, report)
        )
        if not (report.problems or options.before_format_4):
            drop_unseen_classes([source.labels for source in sources])
    if not report.problems:
        for source, setting in zip(sources, settings, strict=True):
            apply_source_options(source.labels, setting, report)
    if has_vectors:
        sources = _with_raw_labels(
            sources, gather_checks([s.labels.raw_labels for s in sources], report)
        )
    return sources, report


def _with_raw_labels(
    sources: list[DataSource], raw_labels: list[list[RawLabels]]
) -> list[DataSource]:
    return [
        replace(source, labels=replace(source.labels, raw_labels=new))
        for source, new in zip(sources, raw_labels, strict=True)
    ]


def _records_of(
    sources: list[DataSource], depth: Depth, options: Options, report: Report, as_published: bool
) -> tuple[list[Splits], Leakage]:
    """Check the labels against their images, and return each source's stated splits."""
    owners: dict[Path, DataSource] = {}
    for source in sources:
        for raw in source.labels.raw_labels:
            if owners.setdefault(raw.image, source) is not source:
                report.problem(raw.image, "An image is in two of the datasets; pass one of them")
    infos = inspect_images(list(owners), depth)
    on_map = {d.image for source in sources for d in source.labels.raw_labels if d.on_map}
    leakage = Leakage({p: info for p, info in infos.items() if isinstance(info, ImageInfo)}, on_map)
    every = [raw for source in sources for raw in source.labels.raw_labels]
    point_size = grow_points(every, infos, options, report)
    if any(source.labels.format == "vector" for source in sources):
        from mmrs.datasets.reviewing import settle_part_labelled

        settle_part_labelled(every, options.reviewed, report)
    parts = []
    for source in sources:
        raw_labels = [raw for raw in source.labels.raw_labels if owners[raw.image] is source]
        records = make_records(raw_labels, infos, report, as_published)
        if point_size:
            records = {
                raw: replace(record, point_size=point_size) for raw, record in records.items()
            }
        parts.append(by_split(records, report))
    for part, source in zip(parts, sources, strict=True):
        if source.lacks_val and "train" in part and leakage.places:
            ground = {path: str(number) for path, number in leakage.ground.items()}
            part["train"] = [replace(r, ground=ground.get(r.path)) for r in part["train"]]
    return parts, leakage


def _check_has_boxes(
    parts: list[Splits], sources: list[DataSource], path: Path, report: Report
) -> None:
    records = (record for part in parts for split in part.values() for record in split)
    if not report.problems and not any(len(record.boxes) for record in records):
        count = sum(len(source.labels.raw_labels) for source in sources)
        detail = " ".join([f"{count:,} images were read.", *report.notes()])
        report.problem(path, "There is no usable box", detail)


def _already_trained(parts: list[Splits], trained_on: Collection[str]) -> set[Record]:
    digests = {entry.partition("@")[0] for entry in trained_on}
    records = (record for part in parts for own in part.values() for record in own)
    return {r for r in records if content_digest(r.path) in digests} if digests else set()


def _hold_out_each(
    parts: list[Splits],
    sources: list[DataSource],
    leakage: Leakage,
    seen: set[Record],
    options: Options,
    report: Report,
) -> tuple[list[Splits], set[Record]]:
    """Each source that states no validation split gives some of its images to one.

    Returns the new splits, and the images that were held out.
    """
    parts = [dict(part) for part in parts]
    unsplit = [part for part in parts if "train" in part and "val" not in part]
    if not unsplit:
        return parts, set()
    stated = [part for part in parts if "val" in part]
    barred = seen | {record for part in stated for record in part.get("train", ())}
    for part in unsplit:
        scored = [r for p in parts if p is not part for s in ("val", "test") for r in p.get(s, ())]
        leaking = leakage.touching(part["train"], scored) if len(parts) > 1 else {}
        for record in leaking:
            report.count("Images left out for showing what another dataset holds out", record.path)
        part["train"] = [record for record in part["train"] if record not in leaking]
    pools = [part["train"] for part in unsplit]
    pooled = [record for pool in pools for record in pool]
    can_cut = [source.labels.format for source in sources] == ["vector"]
    images = {d.image for source in sources for d in source.labels.raw_labels if d.is_checked}
    if corrected := {record for record in pooled if record.path in images}:
        # Corrections are made to be learned, and their boxes flatter the model that drew them.
        trial = Report(report.root)
        others, _ = hold_out(pools, leakage, barred | corrected, bool(stated), can_cut, trial)
        if stated or len(others) >= LEAST_HELD_OUT * len(pooled):
            barred |= corrected
    if not (stated or options.before_format_4) and any(record.plots for record in pooled):
        trial = Report(report.root)
        held, left_out = hold_out(pools, leakage, barred, False, can_cut, trial)
        if classes_of(set(pooled) - held - left_out) != classes_of(pooled):
            return parts, set()  # and so plots are held out, in place of a class's only scene
    held, left_out = hold_out(pools, leakage, barred, bool(stated), can_cut, report)
    for part in unsplit:
        part["val"] = [record for record in part["train"] if record in held]
        part["train"] = [r for r in part["train"] if r not in held and r not in left_out]
    return parts, held


def _joined_splits(parts: list[Splits]) -> tuple[Splits, dict[Record, Record]]:
    """Several sources' images get new ids. Also returns what each record has become."""
    splits = {name: [r for part in parts for r in part.get(name, ())] for name in SPLITS}
    records = [record for split in splits.values() for record in split]
    renewed = {
        record: replace(record, image_id=number) if len(parts) > 1 else record
        for number, record in enumerate(records, 1)
    }
    return {name: [renewed[r] for r in split] for name, split in splits.items() if split}, renewed


def _choose_roles(splits: Splits, as_in_papers: bool, options: Options, report: Report) -> Roles:
    if as_in_papers and {"train", "test"} <= set(splits):
        usual = Roles(tuple(name for name in splits if name != "test"), ("test",), ("test",))
    else:
        usual = usual_roles(splits)
        if usual.val and "test" not in splits:
            report.remarks.append("There is no test split, so a test scores the validation split.")
    return chosen_roles(options.roles or {}, usual, splits)


def _check_roles(roles: Roles, splits: Splits, seen: set[Record], report: Report) -> None:
    validated = [record for name in roles.val for record in splits[name]]
    if (
        roles.train
        and validated
        and not report.problems
        and not any(len(r.boxes) for r in validated)
    ):
        cause = (
            "The validation split has no boxes, so it cannot score a model. Label some of its "
            "objects, or remove the split and one will be made"
        )
        report.problem(validated[0].path, cause, f"the first of {len(validated):,} images")
    if (tested := [r for name in roles.test for r in splits[name]]) and not any(
        len(record.boxes) for record in tested
    ):
        report.remarks.append("The test split has no boxes, so it cannot score a model.")
    for name in dict.fromkeys(roles.val + roles.test):
        if name in roles.train:
            report.remarks.append(
                f"The {name} split is both trained on and scored, so its scores say nothing of "
                "new images."
            )
        elif known := [record for record in splits[name] if record in seen]:
            what = f"Images in {name} that the model has been trained on, which flatters its scores"
            report.count(what, known[0].path, number=len(known))


def _note_spellings(classes: Sequence[str], report: Report) -> None:
    spellings = defaultdict(list)
    for name in classes:
        spellings[re.sub("[-_ .]", "", name.casefold())].append(name)
    for names in (names for names in spellings.values() if len(names) > 1):
        report.remarks.append(f"These are read as different classes: {quoted(names)}.")


def _with_unique_ids(names: Sequence[str], splits: Splits, report: Report) -> Splits:
    """Renumber a split that shares a role, and image ids, with a later one."""
    splits = dict(splits)
    taken: set[str] = set()
    for name in reversed(names):
        if any(str(record.image_id) in taken for record in splits[name]):
            in_use = {str(record.image_id) for records in splits.values() for record in records}
            free = (number for number in itertools.count(1) if str(number) not in in_use)
            splits[name] = [replace(record, image_id=next(free)) for record in splits[name]]
            report.remarks.append(f"The image ids of {name} repeat others, so it was renumbered.")
        taken |= {str(record.image_id) for record in splits[name]}
    return splits


def _own_name(root: Path, images: int) -> str:
    """The folder's name, unless that would pass for a published dataset."""
    published = re.fullmatch("simd|ucas.?aod|ai.?tod", root.name, re.I)
    return f"{root.name}-{images}" if published else printable(root.name)
