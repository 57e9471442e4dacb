"""Which format a folder holds."""

from pathlib import Path

from mmrs.datasets.drafts import Labels
from mmrs.datasets.folder import Folder
from mmrs.datasets.formats import coco, simd
from mmrs.datasets.report import Report
from mmrs.errors import UserError


def read_labels(
    path: Path, format: str | None, split: str | None, class_field: str | None
) -> tuple[Labels, Folder, Report]:
    if not path.is_dir():
        source = simd.SOURCE.format(root=path) if format == "simd" else ""
        raise UserError(f"{path} does not exist. {source}")
    folder, report = Folder(path), Report(path)
    if simd.recognises(folder) or (format == "simd" and simd.fits(folder)):
        return simd.read(folder, report), folder, report
    if coco.label_files(folder):
        return coco.read(folder, report), folder, report
    raise UserError(f"No labels were found in {path}.")
