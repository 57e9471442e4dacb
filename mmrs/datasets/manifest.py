"""A dataset as a run resolved it, kept in its folder so that later commands need not guess."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mmrs.datasets.records import LabelledData, Record, Roles, Sampling
from mmrs.datasets.splits.lone_scene import write_window
from mmrs.errors import UserError
from mmrs.files import walk, write_json
from mmrs.geometry import Boxes, Objects
from mmrs.imagery.deliveries.finding import raster_file, stored_file

MANIFEST = "manifest.json"
FORMAT_VERSION = 4
EARLIER_FINGERPRINT = "format_3_fingerprint"
_COLUMNS = {"corners": float, "areas": float, "difficult": bool, "any_class": bool}
_PLAIN = ("name", "image_id", "width", "height", "ground", "is_turned", "point_size")

Stamps = dict[str, list[int]]  # each file's size and time of change, by its path


@dataclass(frozen=True)
class Manifest:
    """Images, labels, windows and splits, with the state of the files that they were read from."""

    data: LabelledData
    settings: Mapping[str, Any]  # those of the config's `data` that say which labels are read
    stamps: Stamps

    @classmethod
    def of(cls, data: LabelledData, settings: Mapping[str, Any], run_folder: Path) -> "Manifest":
        return cls(data, settings, _stamps(data, run_folder))

    def compare_files(self, run_folder: Path) -> tuple[list[str], list[str]]:
        """Return the files that have changed or gone, and those that have been added."""
        now = _stamps(self.data, run_folder)
        changed = [path for path, stamp in self.stamps.items() if now.get(path) != stamp]
        return changed, [path for path in now if path not in self.stamps]

    def write(self, folder: Path) -> None:
        data = self.data
        scenes = list(dict.fromkeys(r.cut_from for r in data.all_records if r.cut_from))
        numbers = {scene: number for number, scene in enumerate(scenes)}
        content = {
            "format_version": FORMAT_VERSION,
            "fingerprint": data.fingerprint(),
            "settings": self.settings,
            **{key: getattr(data, key) for key in ("name", "format", "protocol", "why_no_val")},
            **{key: getattr(data, key) for key in ("classes", "category_ids", "notes")},
            "roles": data.roles._asdict(),
            "root": str(data.root),
            "roots": list(map(str, data.roots)),
            "inputs": list(map(str, data.inputs)),
            "scenes": [_describe(scene, numbers) for scene in scenes],
            "splits": {
                name: [_describe(record, numbers) for record in records]
                for name, records in data.splits.items()
            },
            "files": self.stamps,
        }
        write_json(folder / MANIFEST, content)

    @classmethod
    def read(cls, folder: Path, fingerprint: str) -> "Manifest | None":
        """None if the folder has no manifest of that run, as beside a copied checkpoint."""
        if not (path := folder / MANIFEST).is_file():
            return None
        try:
            content = json.loads(path.read_bytes())
            if content["fingerprint"] != fingerprint:
                return None
            scenes = [_record(entry, []) for entry in content["scenes"]]
            data = LabelledData(
                root=Path(content["root"]),
                splits={
                    name: [_record(entry, scenes) for entry in entries]
                    for name, entries in content["splits"].items()
                },
                roles=Roles(**{role: tuple(names) for role, names in content["roles"].items()}),
                roots=tuple(map(Path, content["roots"])),
                inputs=tuple(map(Path, content["inputs"])),
                **{
                    key: content[key]
                    for key in ("name", "format", "protocol", "why_no_val", "notes")
                },
                classes=tuple(content["classes"]),
                category_ids=tuple(content["category_ids"]),
            )
            return cls(data, content["settings"], content["files"])
        except (KeyError, TypeError, ValueError, IndexError) as error:
            raise UserError(
                f"{path} is damaged ({error!r}). Without it, the data is read again."
            ) from None

    def opened(self) -> LabelledData:
        """The data with its windows' files, which live in a cache that may have been cleared."""

        def with_file(record: Record) -> Record:
            if not (record.cut_from and record.window):
                return record
            return replace(
                record, path=write_window(raster_file(record.cut_from.path), record.window)
            )

        return self.data.mapped(with_file)


def identity_of(data: LabelledData, before_format_4: bool = False) -> dict[str, str]:
    """What a run records, by which its data is known again, even to a run with no manifest."""
    earlier = data.format_3_fingerprint()
    if before_format_4:
        return {"fingerprint": earlier}
    return {"fingerprint": data.fingerprint(), EARLIER_FINGERPRINT: earlier}


def has_manifest(identity: Mapping[str, Any]) -> bool:
    return EARLIER_FINGERPRINT in identity


def are_same_data(*identities: Mapping[str, Any]) -> bool:
    """Compare by the manifest's hash, and with any run that has none by the earlier fingerprint."""
    hashes = {each["fingerprint"] for each in identities if has_manifest(each)}
    earlier = {each.get(EARLIER_FINGERPRINT, each["fingerprint"]) for each in identities}
    return len(hashes) <= 1 and (len(earlier) <= 1 or all(map(has_manifest, identities)))


def _stamps(data: LabelledData, run_folder: Path) -> Stamps:
    """A run's folder may lie in its dataset, and is no part of it."""
    seen = {os.path.realpath(run_folder)}
    files: list[Iterable[Path]] = [(stored_file((r.cut_from or r).path) for r in data.all_records)]
    stems_in = defaultdict(set)
    for path in data.inputs:
        if path.is_dir():
            files.append(walk(path, seen))
        else:
            stems_in[path.parent].add(path.stem)
    # A file comes with its namesakes: a Shapefile's parts, a world file or a GeoPackage's log.
    for folder, stems in stems_in.items():
        if folder.is_dir():
            files.append([file for file in folder.iterdir() if stems & _stems_of(file.name)])
    stamps = {}
    for file in {file for group in files for file in group}:
        if file.is_file():
            status = file.stat()
            stamps[str(file)] = [status.st_size, status.st_mtime_ns]
    return dict(sorted(stamps.items()))


def _stems_of(name: str) -> set[str]:
    """'a' and 'a.tif' for 'a.tif.ovr'."""
    return {name[:place] for place, letter in enumerate(name) if letter == "."}


def _describe(record: Record, scene_numbers: Mapping[Record, int]) -> dict[str, Any]:
    entry = {key: getattr(record, key) for key in _PLAIN}
    if record.cut_from:
        entry |= {"scene": scene_numbers[record.cut_from], "window": record.window}
    else:
        entry |= {"path": str(record.path), "plots": record.plots}
    objects = record.objects
    entry |= {"boxes": objects.boxes.values.tolist(), "labels": objects.labels.tolist()}
    entry["ignored"] = np.flatnonzero(objects.ignored).tolist()
    for key in _COLUMNS:
        if (column := getattr(record, key)) is not None:
            entry[key] = column.tolist()
    return entry | {"unlabelled": sorted(record.unlabelled), "sampling": record.sampling}


def _record(entry: Mapping[str, Any], scenes: list[Record]) -> Record:
    ignored = np.isin(np.arange(len(entry["labels"])), entry["ignored"])
    fields: dict[str, Any] = {key: entry[key] for key in _PLAIN}
    fields |= {key: np.array(entry[key], kind) for key, kind in _COLUMNS.items() if key in entry}
    if "corners" in fields:
        fields["corners"] = fields["corners"].reshape(-1, 4, 2)
    if "scene" in entry:
        scene = scenes[entry["scene"]]
        fields |= {"path": scene.path, "cut_from": scene, "window": tuple(entry["window"])}
    else:
        fields |= {"path": Path(entry["path"]), "plots": tuple(map(tuple, entry["plots"]))}
    source, weight, scale = entry["sampling"]
    return Record(
        objects=Objects.of(Boxes(entry["boxes"]), entry["labels"], ignored=ignored),
        unlabelled=frozenset(entry["unlabelled"]),
        sampling=Sampling(source, weight, tuple(scale)),
        **fields,
    )
