"""Which format a folder holds, and the message when it holds none."""

import os
import re
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from mmrs.datasets.discovery.folder import Folder
from mmrs.datasets.discovery.pairing import label_candidates
from mmrs.datasets.formats import (
    aitod,
    coco,
    comma_text,
    csv_tables,
    cvat,
    dota,
    kinds,
    label_studio,
    labelme,
    simd,
    soda,
    spaced_text,
    ucas_aod,
    voc,
    xview,
    yolo,
    yolo_angles,
    yolo_description,
)
from mmrs.datasets.formats.class_names import arcgis_names, names_files
from mmrs.datasets.options import Options
from mmrs.datasets.parsing.archives import entries_of, unpacked
from mmrs.datasets.parsing.raw_labels import Labels
from mmrs.datasets.parsing.text import opening, read_json
from mmrs.datasets.parsing.xml_files import parse_xml
from mmrs.datasets.problems import Report, printable, quoted
from mmrs.errors import UserError
from mmrs.imagery import IMAGE_SUFFIXES
from mmrs.layer.peeking import searched_files

Found = Mapping[str, list[Path]]

PAPERS: dict[str, tuple[str, ModuleType]] = {
    "simd": ("SIMD", simd),
    "ucas_aod": ("UCAS-AOD", ucas_aod),
    "aitod": ("AI-TOD", aitod),
}
# In order of preference: one file of all the labels is more often an export than the original.
TEXT_FORMATS = ("yolo", "dota", "visdrone", "nwpu", "kitti", "vedai")
PER_IMAGE = (*TEXT_FORMATS, "voc", "soda")
RECOGNISED = (*PER_IMAGE, "coco", "vector", "labelme", "cvat", "label-studio", "xview", "csv")
FORMATS = (*PAPERS, *RECOGNISED, "yolo-polygons", *yolo_angles.UNITS)
OTHER_TABLES = (".jsonl", ".ndjson", ".xlsx", ".mat", ".parquet", ".tfrecord")
LABELS_NAME = re.compile(r"label(?!_?map)|annot|boxes|truth", re.I)
READABLE = (
    "mmrs reads YOLO, DOTA, VisDrone, NWPU VHR-10, KITTI and VEDAI text; Pascal VOC, rotated VOC, "
    "FAIR1M, HRSC2016 and CVAT XML; COCO, SODA-A, LabelMe, X-AnyLabeling, Label Studio and xView "
    "JSON; CSV with an image column and corner or geometry columns; and GeoPackage, GeoJSON, "
    "Shapefile, KML, FlatGeobuf, GeoParquet and File Geodatabase layers."
)


def read_labels(path: Path, format: str | None, options: Options) -> tuple[Labels, Folder, Report]:
    if format is not None and format not in FORMATS:
        raise UserError(f"There is no format {format!r}. The formats are {', '.join(FORMATS)}.")
    if not path.exists():
        raise UserError(f"{path} does not exist.{_where_to_get(format, path)}")
    file = None if path.is_dir() and path.suffix.lower() != ".gdb" else path
    if (
        file
        and any(name.endswith(IMAGE_SUFFIXES) for name in entries_of(file))
        and file.suffix.lower() != ".kmz"
    ):
        return _read_archives([file], file.stem, format, options)
    folder = _folder_around(file, options) if file else _whole_folder(path, options)
    if not (file or folder.images) and (archives := folder.files(".zip")):
        return _read_archives(archives, path.name, format, options)
    report = Report(folder.root)
    if file:
        kind = _format_of_file(file, folder, format)
        found: Found = {"coco" if kind == "aitod" else kind: [file]}
    else:
        found = kinds.files_by_kind(folder)
        kind = _choose_format(folder, found, format, report)

    if kind.startswith("yolo"):
        labels, folder = yolo.read(folder, report, file, format)
    else:
        labels = _read(kind, folder, found, report, format, options)
    folder.parsed.clear()
    report.remarks[:0] = (f"{printable(note)}." for note in folder.notes)
    if format is None:
        _check_background(labels, kind, found, folder, report)
    if not (file or report.problems or labels.format in PAPERS):
        _note_unread_labels(labels, kind, found, folder, report)

    if format in PAPERS and labels.format != format and not report.problems:
        raise UserError(
            f"{path} holds {labels.format} labels, not {PAPERS[format][0]} in its own layout. "
            f"Pass the folder with --data to use it as it is.{_where_to_get(format, path)}"
        )
    splits = getattr(PAPERS[labels.format][1], "SPLITS", ()) if labels.format in PAPERS else ()
    if options.split is not None and options.split not in splits:
        choice = f"Its splits are {', '.join(splits)}." if splits else "It has one split only."
        raise UserError(f"{path} has no published split {options.split!r}. {choice}")
    return labels, folder, report


def _read_archives(
    files: list[Path], name: str, format: str | None, options: Options
) -> tuple[Labels, Folder, Report]:
    labels, folder, report = read_labels(root := unpacked(files, name), format, options)
    if not folder.root.is_relative_to(root):
        raise UserError(f"{files[0]} names files outside itself. Unpack it, and pass that folder.")
    return labels, folder, report


def _read(
    kind: str, folder: Folder, found: Found, report: Report, asked: str | None, options: Options
) -> Labels:
    files = _files_to_read(kind, folder, found)
    if kind == "simd":
        return simd.read(folder, report)
    if kind == "ucas_aod":
        return ucas_aod.read(folder, report, options.split)
    if kind == "aitod":
        return aitod.read(folder, report, aitod.label_files(files), options.split)
    if kind == "coco":
        labels = coco.read(folder, report, coco.of_detection(files))
        is_aitod = asked == "aitod" or (asked is None and aitod.has_its_other_names(files))
        if is_aitod and aitod.has_its_classes(labels):
            return aitod.adopt(labels, report, options.split)
        return labels
    if kind in ("voc", *spaced_text.DIALECTS):
        names = arcgis_names(found.get(kinds.ARCGIS_CLASSES, []), folder, report)
        if kind != "voc":
            return spaced_text.read(folder, report, kind, names)
        labels = voc.read(folder, report, files, names)
        is_simd = asked == "simd" or (asked is None and len(labels.raw_labels) == simd.IMAGES)
        return (is_simd and simd.adopt_voc(labels)) or labels
    if kind == "dota":
        return dota.read(folder, report)
    if kind in comma_text.DIALECTS:
        return comma_text.read(folder, report, kind)
    if kind == "csv":
        files = files or folder.files(*csv_tables.SUFFIXES)
        return csv_tables.read(folder, report, files, options.class_field)
    if kind == "vector":
        if not has_gis_libraries():
            raise UserError(
                "Vector labels need the GIS libraries: pip install rasterio pyogrio shapely"
            )
        from mmrs.datasets.formats import vector

        return vector.read(folder, report, files, options)
    readers = {"labelme": labelme, "cvat": cvat, "label-studio": label_studio, "xview": xview}
    return (readers | {"soda": soda})[kind].read(folder, report, files)


def has_gis_libraries() -> bool:
    return all(map(find_spec, ("rasterio", "pyogrio", "shapely")))


def _files_to_read(kind: str, folder: Folder, found: Found) -> list[Path]:
    """Return a format's files, and damaged ones that may be of it, so that they are reported."""
    files = found.get("coco" if kind == "aitod" else kind, [])
    damaged = found.get(kinds.DAMAGED_XML if kind in ("voc", "cvat") else kinds.DAMAGED_JSON, [])
    if kind in ("labelme", "soda"):
        damaged = [file for file in folder.files(".json") if file not in folder.parsed]
    if kind in ("voc", "labelme", "soda"):
        damaged = [file for file in damaged if folder.images_named(file.stem)]
    return files if kind == "csv" else list(dict.fromkeys(files + damaged))


def _check_background(
    labels: Labels, kind: str, found: Found, folder: Folder, report: Report
) -> None:
    """An image whose labels are in a format that was not read is not background."""
    background = {raw.image for raw in labels.raw_labels if raw.source == raw.image}
    if kind in PAPERS or not background:
        return
    for other in (other for other in (*PER_IMAGE, "labelme") if other != kind):
        for file in found.get(other, []):
            if background.intersection(folder.images_named(file.stem)) and _has_objects(file):
                cause = (
                    f"An image is labelled as {other} only, among {kind} labels. Give each format "
                    "a folder and pass both with --data, or choose one with --format"
                )
                report.problem(file, cause)


def _note_unread_labels(
    labels: Labels, kind: str, found: Found, folder: Folder, report: Report
) -> None:
    """Name the files that look like labels, and that the reader of `kind` did not account for."""
    known = {raw.source for raw in labels.raw_labels}
    known.update(_files_to_read(kind, folder, found), found.get(kinds.ARCGIS_CLASSES, ()))
    if kind in TEXT_FORMATS or kind.startswith("yolo"):
        known.update(folder.files(".txt"))
    for other in (other for other in RECOGNISED if other != "vector"):
        if unread := [file for file in found.get(other, ()) if file not in known]:
            report.count(f"Files of {other} labels that were not read", unread[0], "", len(unread))
    known.update(file for other in RECOGNISED for file in found.get(other, ()))
    for file in label_candidates(folder, ".txt") + folder.files(*kinds.SUFFIXES, *OTHER_TABLES):
        is_named_so = LABELS_NAME.search(file.stem) or LABELS_NAME.search(file.parent.name)
        if file not in known and (is_named_so or folder.images_named(file.stem)):
            report.count("Files that were not read, as they are in no format of labels", file)


def _has_objects(file: Path) -> bool:
    with Report(file).reading(file):
        if file.suffix.lower() == ".xml":
            return bool(voc.objects_in(parse_xml(file)))
        if file.suffix.lower() == ".json":
            return any(map(read_json(file).get, ("shapes", "annotations")))
    return bool(opening(file).strip())


def _where_to_get(format: str | None, root: Path) -> str:
    if format not in PAPERS:
        return ""
    name, module = PAPERS[format]
    source = module.SOURCE.format(root=root)
    return f"\n{name} is not part of mmrs. {source} If it lies elsewhere, pass --data PATH."


def _whole_folder(root: Path, options: Options) -> Folder:
    # A run that began before format 4 read both images of a bundle.
    return Folder(root, lists=options.lists, with_every_form=options.before_format_4)


def _folder_around(file: Path, options: Options) -> Folder:
    """Where a layer says that its scenes are, or a label file's own folder, or the one above."""
    if scenes := searched_files(file):
        tops = sorted({scene.parent for scene in scenes})
        return Folder(Path(os.path.commonpath(tops)), tops, options.lists, scenes)
    folder = _whole_folder(file.parent, options)
    described = file.suffix.lower() in yolo_description.SUFFIXES
    return folder if folder.images or described else _whole_folder(file.parent.parent, options)


def _format_of_file(file: Path, folder: Folder, asked: str | None) -> str:
    suffix = file.suffix.lower()
    if suffix in yolo_description.SUFFIXES:
        return "yolo"
    kind = kinds.kind_of(file, folder)
    if suffix in csv_tables.SUFFIXES:
        return kind or "csv"
    if kind == "xview" and asked == "vector":
        return asked
    if kind == "coco" and asked != "coco" and aitod.label_files([file]):
        return "aitod"
    if kind in RECOGNISED and kind not in ("voc", "labelme", "soda"):
        return kind
    if kind in (kinds.DAMAGED_JSON, kinds.DAMAGED_XML):
        return "coco" if suffix == ".json" else "cvat"
    raise UserError(
        f"{file} is not a dataset. Pass a folder, a zip file of one, a data.yaml, or a "
        f"file that labels many images. {READABLE}"
    )


def _choose_format(folder: Folder, found: Found, expected: str | None, report: Report) -> str:
    if expected is not None and expected not in PAPERS:
        return expected
    described = bool(yolo.description_files(folder))
    if not described and (simd.recognises(folder) or (expected == "simd" and simd.fits(folder))):
        return "simd"
    if ucas_aod.recognises(folder) or (expected == "ucas_aod" and ucas_aod.label_files(folder)):
        return "ucas_aod"
    if aitod.label_files(_files_to_read("coco", folder, found)):
        return "aitod"
    formats = [format for format in RECOGNISED if found.get(format)]
    if {"coco", "vector"} <= set(formats) and all(
        coco.is_predicted(folder.parsed[file]) for file in found["coco"]
    ):
        formats.remove("coco")
    in_yolo, in_voc = ({file.stem for file in found.get(each, ())} for each in ("yolo", "voc"))
    if in_yolo == in_voc and not (described or names_files(folder)):
        formats.sort(key=lambda format: format != "voc")  # first, for it alone names the classes
    report.formats = formats
    if formats:
        return formats[0]
    # Nothing can be read, so the likeliest reader is left to say why.
    if damaged := found.get(kinds.DAMAGED_XML):
        return "voc" if folder.images_named(damaged[0].stem) else "cvat"
    if found.get(kinds.DAMAGED_JSON):
        return "coco"
    texts = [file for file in folder.files(".txt") if folder.images_named(file.stem)]
    if described or (texts and not any(opening(file).strip() for file in texts)):
        return "yolo"
    raise UserError(_no_labels(folder) + _where_to_get(expected, folder.root))


def _no_labels(folder: Folder) -> str:
    if not folder.images:
        return " ".join([f"{folder.root} holds no images.", *folder.notes])
    others = label_candidates(folder, ".txt") + folder.files(*kinds.SUFFIXES, *OTHER_TABLES)
    others.sort(key=lambda file: not folder.images_named(file.stem))
    zips = folder.files(".zip")
    unread = f" Unpack {folder.name_of(zips[0])} if it holds them." if zips else ""
    if others and others[0].suffix == ".txt" and kinds.kind_of_texts(others[:1]):
        return (
            f"{folder.root} holds labels, but none has an image's name: no image is called "
            f"{quoted(others[0].stem)}, and the first is {quoted(folder.images[0].name)}."
        )
    if others:
        start = opening(others[0], 60).strip().partition("\n")[0]
        unread += f" {folder.name_of(others[0])} is in no known format: line 1 is {quoted(start)}."
    return (
        f"{folder.root} holds {len(folder.images):,} images, but no labels for them. Pass the "
        f"folder that holds both.{unread} {READABLE}"
    )
