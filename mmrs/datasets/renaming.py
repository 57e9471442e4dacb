"""Renaming, merging and dropping classes, and giving several datasets one list of them."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from mmrs.datasets.parsing.raw_labels import LABEL, Labels, renumber
from mmrs.datasets.parsing.text import to_name
from mmrs.datasets.problems import quoted, refusing
from mmrs.datasets.records import complete_ids
from mmrs.errors import UserError

OTHERS = "*"


def renamed(names: Sequence[str], rename: Mapping[str, str | None]) -> dict[str, str | None]:
    """Return each class's new name, or None for one that is dropped."""
    with refusing("data.rename"):
        new_of = {
            to_name(old): None if new in (None, "") else to_name(new) for old, new in rename.items()
        }
    targets = set(new_of.values())
    return {
        name: new_of.get(name, name if name in targets else new_of.get(OTHERS, name))
        for name in names
    }


def unknown_classes(asked: Iterable[str], known: Iterable[str]) -> list[str]:
    with refusing("data.rename"):
        return sorted(set(map(to_name, asked)) - {*known, OTHERS})


def unite_classes(
    sources: Sequence[Labels], rename: Mapping[str, str | None], of_model: Collection[str] = ()
) -> None:
    """Give every source the same classes, under their new names, in the order of first mention.

    A class that a source did not have is unlabelled in its images. `rename` may also name the
    classes `of_model`.
    """
    known = list(dict.fromkeys(name for labels in sources for name in labels.classes))
    if unknown := unknown_classes(rename, [*known, *of_model]):
        raise UserError(
            f"There is no class {unknown[0]!r} to rename: the classes are {quoted(known)}. Correct "
            "--rename, or clear a stored one with --cfg-options data.rename=None."
        )
    if not rename and len(sources) == 1:
        return
    new_names = renamed(known, rename)
    classes = list(dict.fromkeys(filter(None, new_names.values())))
    for labels in sources:
        names = [new_names[name] for name in labels.classes]
        renumber(labels.raw_labels, names, classes)
        _mark_unlabelled(labels, new_names, classes)
        own_ids = zip(reversed(names), reversed(labels.category_ids), strict=False)
        ids = {name: id_ for name, id_ in own_ids if name} if len(sources) == 1 else {}
        labels.classes, labels.category_ids = classes, complete_ids(classes, ids)


def drop_unseen_classes(sources: Sequence[Labels]) -> None:
    """Drop the classes that a layer was checked for, where no label is of them.

    Call once the sources share their classes. Formats other than layers list theirs on purpose.
    """
    known, kept = list(sources[0].classes), set[str]()
    for labels in sources:
        for raw in labels.raw_labels:
            kept |= {known[int(label)] for label in set(raw.table[:, LABEL].tolist()) if label >= 0}
            if labels.format != "vector":
                kept |= set(known) - raw.unlabelled
    if not kept or kept == set(known):
        return
    classes = [name for name in known if name in kept]
    for labels in sources:
        renumber(labels.raw_labels, known, classes)
        for raw in labels.raw_labels:
            raw.unlabelled &= kept
        labels.classes, labels.category_ids = classes, ()


def _mark_unlabelled(
    labels: Labels, new_names: Mapping[str, str | None], classes: Sequence[str]
) -> None:
    """A source that has no class at all is background for every one."""
    renamed = {
        old: frozenset(classes) - {new_names[name] for name in labels.classes if name not in old}
        for old in {raw.unlabelled for raw in labels.raw_labels}
    }
    for raw in labels.raw_labels:
        raw.unlabelled = renamed[raw.unlabelled] if labels.classes else frozenset()
