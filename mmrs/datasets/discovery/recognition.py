"""Which format a folder holds, and the message when it holds none."""

from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from types import ModuleType

from mmrs.datasets.discovery.folder import Folder, folded
from mmrs.datasets.formats import aitod, coco, dota, simd, ucas_aod, voc, yolo, yolo_description
from mmrs.datasets.formats.drafts import Labels
from mmrs.datasets.formats.text import opening
from mmrs.datasets.problems import Report
from mmrs.errors import UserError
from mmrs.imagery import IMAGE_SUFFIXES

PAPERS: dict[str, tuple[str, ModuleType]] = {
    "simd": ("SIMD", simd),
    "ucas_aod": ("UCAS-AOD", ucas_aod),
    "aitod": ("AI-TOD", aitod),
}
FORMATS = (*PAPERS, "yolo", "coco", "voc", "dota", "vector")
VECTOR_SUFFIXES = (".gpkg", ".geojson", ".shp")
FILES_SAMPLED = 50


def read_labels(
    path: Path, format: str | None, split: str | None, class_field: str | None
) -> tuple[Labels, Folder, Report]:
    if format is not None and format not in FORMATS:
        raise UserError(f"There is no format {format!r}. The formats are {', '.join(FORMATS)}.")
    if not path.exists():
        raise UserError(f"{path} does not exist.{_where_to_get(format, path)}")
    file = None if path.is_dir() else path
    folder = _folder_around(file) if file else Folder(path)
    report = Report(folder.root)
    kind = _format_of_file(file) if file else _choose_format(folder, format, report)

    if kind == "simd":
        labels = simd.read(folder, report)
    elif kind == "ucas_aod":
        labels = ucas_aod.read(folder, report, split)
    elif kind == "aitod":
        labels = aitod.read(folder, report, [file] if file else aitod.label_files(folder), split)
    elif kind == "coco":
        labels = coco.read(folder, report, [file] if file else None)
        if format != "coco" and aitod.has_its_classes(labels):
            labels = aitod.adopt(labels, report, split)
    elif kind == "voc":
        labels = voc.read(folder, report)
        labels = (format != "voc" and simd.adopt_voc(labels)) or labels
    elif kind == "dota":
        labels = dota.read(folder, report)
    elif kind == "yolo":
        labels, folder = yolo.read(folder, report, file)
    else:
        labels = _read_vector(folder, report, file, class_field)

    if format in PAPERS and labels.format != format and not report.problems:
        raise UserError(
            f"{path} holds {labels.format} labels, not {PAPERS[format][0]} in its own layout. "
            f"Pass the folder with --data to use it as it is.{_where_to_get(format, path)}"
        )
    splits = getattr(PAPERS[labels.format][1], "SPLITS", ()) if labels.format in PAPERS else ()
    if split is not None and split not in splits:
        choice = f"Its splits are {', '.join(splits)}." if splits else "It has one split only."
        raise UserError(f"{path} has no published split {split!r}. {choice}")
    return labels, folder, report


def _where_to_get(format: str | None, root: Path) -> str:
    if format not in PAPERS:
        return ""
    name, module = PAPERS[format]
    source = module.SOURCE.format(root=root)
    return f"\n{name} is not part of mmrs. {source} If it lies elsewhere, pass --data PATH."


def _folder_around(file: Path) -> Folder:
    """A label file's own folder, or the one above if the images are not in it."""
    folder = Folder(file.parent)
    described = file.suffix.lower() in yolo_description.SUFFIXES
    return folder if folder.images or described else Folder(file.parent.parent)


def _format_of_file(file: Path) -> str:
    suffix = file.suffix.lower()
    if suffix in yolo_description.SUFFIXES:
        return "yolo"
    if suffix in VECTOR_SUFFIXES or (suffix == ".json" and _is_geojson(file)):
        return "vector"
    if suffix == ".json":
        return "aitod" if aitod.FILE_NAME.match(file.name) else "coco"
    raise UserError(
        f"{file} is not a dataset. Pass a folder (unpack an archive first), or a data.yaml, "
        "obj.data, COCO .json, .gpkg, .geojson or .shp file."
    )


def _choose_format(folder: Folder, expected: str | None, report: Report) -> str:
    if expected is not None and expected not in PAPERS:
        return expected
    described = bool(yolo.description_files(folder))
    if not described and (simd.recognises(folder) or (expected == "simd" and simd.fits(folder))):
        return "simd"
    if ucas_aod.recognises(folder) or (expected == "ucas_aod" and ucas_aod.label_files(folder)):
        return "ucas_aod"
    if aitod.label_files(folder):
        return "aitod"
    found = _formats_in(folder, described)
    if not found:
        raise UserError(_no_labels(folder) + _where_to_get(expected, folder.root))
    if len(found) > 1:
        report.remarks.append(
            f"The folder holds labels as {' and '.join(found)}; {found[0]} was read. "
            "Choose another with --format."
        )
    return found[0]


def _formats_in(folder: Folder, described: bool) -> list[str]:
    """Labels that are kept per image come first: one file of them all is more often an export."""
    texts = [
        file
        for file in folder.files(".txt")
        if folded(file.stem) in folder.images_by_stem or folded(file.stem).endswith(IMAGE_SUFFIXES)
    ]
    lines = filter(None, (opening(file).strip().partition("\n")[0] for file in texts))
    sample = list(islice(lines, FILES_SAMPLED))
    text = "dota" if 2 * sum(map(dota.looks_like, sample)) > len(sample) else "yolo"
    present = {
        # Notes and captions may share an image's name too.
        text: any(line[0].isdigit() or dota.looks_like(line) for line in sample),
        "voc": any(map(voc.looks_like, folder.files(".xml"))),
        "coco": bool(coco.label_files(folder)),
        "vector": bool(_vector_files(folder)),
    }
    found = [format for format in present if present[format]]
    if (
        present["coco"]
        and present["vector"]
        and all(map(coco.is_predicted, coco.label_files(folder)))
    ):
        found.remove("coco")
    return found or ([text] if texts or described else [])


def _is_geojson(file: Path) -> bool:
    return '"Feature' in opening(file)


def _vector_files(folder: Folder) -> list[Path]:
    return folder.files(*VECTOR_SUFFIXES) + list(filter(_is_geojson, folder.files(".json")))


def _read_vector(folder: Folder, report: Report, file: Path | None, field: str | None) -> Labels:
    if not all(map(find_spec, ("rasterio", "pyogrio", "shapely"))):
        raise UserError("Vector labels need the GIS libraries: pip install 'mmrs[geo]'")
    from mmrs.datasets.formats import vector

    return vector.read(folder, report, [file] if file else _vector_files(folder), field)


def _no_labels(folder: Folder) -> str:
    if not folder.images:
        return f"{folder.root} holds no images."
    return (
        f"{folder.root} holds {len(folder.images):,} images, but no labels for them. Pass the "
        "folder that holds both. Labels may be YOLO or DOTA text files, Pascal VOC XML, COCO "
        "JSON, or a GeoPackage, GeoJSON or Shapefile; most labelling tools export one of these."
    )
