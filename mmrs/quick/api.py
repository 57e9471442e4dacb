"""`mmrs.train_quick`, which `mmrs train --quick` calls."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmrs.datasets import LabelledData, Record
from mmrs.datasets.options import Renaming
from mmrs.datasets.pixels import fit_pixels, survey
from mmrs.datasets.problems import DataError
from mmrs.datasets.reading import Paths
from mmrs.datasets.reading import survey as survey_dataset
from mmrs.datasets.records import content_digest, window_mark
from mmrs.errors import UserError
from mmrs.imagery import Imagery
from mmrs.models.card import ModelCard
from mmrs.overwrite import check_replaceable, replacing_ours
from mmrs.quick.examples import fit_zoom
from mmrs.quick.features import FrozenNetwork
from mmrs.quick.graph import as_model
from mmrs.quick.learner import Learner
from mmrs.quick.windows import read_examples

FILE_NAME = "quick.onnx"
# With fewer objects, the images that mmrs would hold out for validation are worth more as examples.
_ENOUGH_TO_HOLD_OUT = 300


class QuickModel(NamedTuple):
    path: Path
    card: ModelCard
    # By class: the `objects` that it learned, and the `F1` by centres on the `scored` ones that a
    # head left out. That is None with too few images to leave one out.
    scores: dict[str, dict[str, Any]]
    notes: list[str]


def train_quick(
    data: Paths,
    *,
    weights: str | Path | None = None,
    seed: int | None = None,
    format: str | None = None,
    class_field: str | None = None,
    rename: Renaming | None = None,
    skip_missing: bool = False,
    lists: str | None = None,
    layers: Sequence[str] | None = None,
    all_dates: bool = False,
    reviewed: str | None = None,
    point_size: float | None = None,
    gsd: float | None = None,
    image_gsd: float | None = None,
    bands: Sequence[int | str] | None = None,
    range: Sequence[float] | None = None,
    work_dir: str | Path | None = None,
) -> QuickModel:
    """Fit a small head to a starter's frozen features, and write the model as one ONNX file.

    It takes seconds, and needs no torch. The keywords are flags of `mmrs train`.
    """
    reading = {
        name: value
        for name, value in locals().items()
        if value
        and name not in ("data", "weights", "seed", "format", "gsd", "bands", "range", "work_dir")
    }
    network = FrozenNetwork.open(weights)
    labelled, records = _read(data, None if format == "auto" else format, reading)
    path = Path(work_dir or Path("work_dirs", labelled.name), FILE_NAME)
    check_replaceable(path, overwrite=False)

    files = survey(records, image_gsd)
    imagery = fit_pixels(files, {"bands": bands, "range": range}, Imagery())
    if imagery.channels != 3:
        raise UserError(
            f"A starter reads colour or grey, and these images have {imagery.bands}. Choose three "
            "bands or one with --bands, or learn them all with `mmrs train` and no --quick."
        )
    sizes = [file.pixel_size for file in files]
    imagery = fit_zoom(imagery, [record.counted for record in records], sizes, gsd)
    zooms, classes = list(map(imagery.zoom_of, sizes)), labelled.classes
    examples = read_examples(records, zooms, classes, imagery, np.random.default_rng(seed or 0))
    if not (learned := Learner(network, len(classes), seed or 0).learn(examples)):
        raise UserError(f"The training images of {labelled.root} have no objects to learn.")

    trained_on = [
        content_digest(record.path) + mark
        for record in records
        for mark in list(map(window_mark, record.plots)) or [""]
    ]
    training = {"run": {"data": {"name": labelled.name}}, "trained_on": trained_on}
    model = as_model(network, learned, examples, classes, imagery, records[0].point_size, training)
    with replacing_ours(path, overwrite=False) as staged:
        staged.write_bytes(model.to_bytes())

    labels, scores = np.concatenate([example.objects.labels for example in examples]), {}
    for label, name in enumerate(classes):
        hits = learned.hits(label)
        f1 = round(float(hits.f1(learned.thresholds[label])), 3) if hits.objects else None
        scores[name] = {"objects": int((labels == label).sum()), "scored": hits.objects, "F1": f1}
    return QuickModel(path, model.card, scores, labelled.notes)


def _read(
    paths: Paths, format: str | None, options: dict[str, Any]
) -> tuple[LabelledData, list[Record]]:
    """Return the dataset, and the images to learn. A scene of plots is left whole, as context."""
    data, problems, _, held_out = survey_dataset(paths, format, **options)
    if problems:
        raise DataError(data.root, problems)
    records = data.records("train")
    if held_out and sum(len(record.counted) for record in records) < _ENOUGH_TO_HOLD_OUT:
        records = [*records, *(record for record in data.all_records if record in held_out)]
        note = "With so few objects, the images to validate on are learned too."
        data = replace(data, notes=[*data.notes, note])
    if not any(len(record.counted) for record in records):
        raise UserError(f"The training images of {data.root} have no objects to learn.")
    return data, records
