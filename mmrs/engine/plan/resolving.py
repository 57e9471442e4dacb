"""A run's dataset: read once by `train`, and taken from its manifest by every later command."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from mmengine import Config

from mmrs.datasets import LabelledData
from mmrs.datasets.manifest import Manifest, are_same_data, has_manifest, identity_of
from mmrs.engine.plan.data import label_settings, read_data
from mmrs.engine.plan.stored import Stored
from mmrs.errors import UserError
from mmrs.text import first_few


class Resolved(NamedTuple):
    data: LabelledData
    manifest: Manifest | None = None  # to write into the run's folder
    before_format_4: bool = False  # whether it is the data of a stored run with no manifest
    notes: tuple[str, ...] = ()


def resolve_data(cfg: Config, stored: Stored) -> Resolved:
    checkpoint = stored.tested or stored.resumed
    recorded = checkpoint.run.get("data", {}) if checkpoint else {}
    if "fingerprint" not in recorded:
        return _read(cfg, stored)
    if not has_manifest(recorded):
        return _for_earlier_run(cfg, stored, recorded)
    folder = Path(stored.path).parent
    manifest = Manifest.read(folder, recorded["fingerprint"])
    read_again = cache(partial(_read, cfg, stored))
    changed: list[str] = []
    if manifest and manifest.settings == label_settings(cfg):
        changed, added = manifest.compare_files(folder)
        # Images that the user has since put into a test split are there to be scored.
        may_add_tests = added and stored.tested and not changed
        adds_tests = may_add_tests and _test_images(read_again().data) != _test_images(
            manifest.data
        )
        if not changed and not adds_tests:
            note = f"Files added since the run began are not read: {first_few(added, 3)}."
            return Resolved(manifest.opened(), manifest, notes=(note,) if added else ())
    resolved = read_again()
    if resolved.data.fingerprint() == recorded["fingerprint"]:
        return resolved
    note = f"The data has changed since the run, and was read again: {first_few(changed, 3)}."
    return Resolved(resolved.data, notes=(note,) if changed else ())


def _read(cfg: Config, stored: Stored) -> Resolved:
    data = read_data(cfg, stored.trained_on, _model_classes(stored))
    if stored.tested:
        return Resolved(data)
    return Resolved(data, Manifest.of(data, label_settings(cfg), Path(cfg.work_dir)))


def _model_classes(stored: Stored) -> tuple[str, ...]:
    return tuple(stored.tested.card.classes) if stored.tested else ()


def _test_images(data: LabelledData) -> list[str]:
    return [record.name for record in data.splits.get("test", ())]


def _for_earlier_run(cfg: Config, stored: Stored, recorded: Mapping[str, Any]) -> Resolved:
    """Its own data is read as it was then, and any other by today's rules."""

    def as_then() -> LabelledData:
        return read_data(cfg, stored.trained_on, _model_classes(stored), before_format_4=True)

    def is_its_own(data: LabelledData) -> bool:
        return are_same_data(recorded, identity_of(data, before_format_4=True))

    if stored.resumed:
        return Resolved(as_then(), before_format_4=True)
    try:
        data = _read(cfg, stored).data
    except UserError as refusal:
        with suppress(UserError):
            if is_its_own(data := as_then()):
                return Resolved(data, before_format_4=True)
        raise refusal
    if is_its_own(data):
        return Resolved(data, before_format_4=True)
    if "vector" in data.format:  # the only labels whose reading has changed
        with suppress(UserError):
            if is_its_own(earlier := as_then()):
                return Resolved(earlier, before_format_4=True)
    return Resolved(data)
