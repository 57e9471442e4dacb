"""`mmrs.export`: a checkpoint as one file, with its card and its checked fast forms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mmrs.datasets import LabelledData
from mmrs.datasets.manifest import EARLIER_FINGERPRINT
from mmrs.datasets.options import Renaming
from mmrs.datasets.reading import Paths
from mmrs.engine.plan.recipe import RECIPE_VERSION
from mmrs.engine.plan.run import plan_run
from mmrs.errors import UserError
from mmrs.inference.backends.openvino_runtime import runs_well
from mmrs.inference.export.fast_forms import Check, with_fast_forms
from mmrs.inference.export.onnx_export import Agreement, to_onnx
from mmrs.models.card import ModelCard
from mmrs.models.checkpoints import Checkpoint, load_model, read_checkpoint
from mmrs.overwrite import check_not_an_input, check_replaceable, replacing_ours
from mmrs.settings import run_options


@dataclass(frozen=True)
class Exported:
    """An ONNX file that was written. `checks` are those of `int8`, with fp32's first."""

    path: Path
    card: ModelCard
    agreement: Agreement
    checks: Sequence[Check]

    @property
    def precision(self) -> str:
        """The fastest form that it holds."""
        return next((check.precision for check in self.checks[1:] if check.is_kept), "fp32")

    def describe(self) -> Iterator[str]:
        """Yield what became of each fast form, in words."""
        for precision, ap, count, is_kept in self.checks:
            if ap is None:
                yield f"{precision}: not kept, since this processor cannot check it"
                continue
            refusal = "not kept, since it must be within 0.5 AP and 2% of fp32's count"
            verdict = "kept" if is_kept else refusal
            verdict = "on the images that were checked" if precision == "fp32" else verdict
            yield f"{precision}: AP {100 * ap:.1f} and a count of {count:,}; {verdict}"
        if self.checks:
            kept = (check.precision for check in self.checks if check.is_kept)
            here = next(filter(runs_well, kept), "fp32")
            yield f"On a processor like this one, it predicts in {here}."


def export(
    checkpoint: str | Path,
    out: str | Path,
    *,
    config: str | Path | None = None,
    overwrite: bool = False,
    int8: bool = False,
    data: Paths | None = None,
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
) -> Exported:
    """Write a checkpoint as one ONNX file, which is kept only if it agrees with PyTorch.

    The keywords are the flags of `mmrs export`. With `int8` the file also gets the fast forms
    that agree with fp32 on the validation images of `data`, which is by default the run's own.
    """
    flags = dict(locals())
    for own in ("checkpoint", "out", "config", "overwrite", "int8"):
        del flags[own]
    out, options = Path(out), run_options(**flags)
    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise UserError(f"{out}: the output must be a file whose name ends in .onnx.")
    if options and not int8:
        raise UserError("Only --int8 reads a dataset.")
    check_not_an_input(out, [checkpoint])
    check_replaceable(out, overwrite)
    if not int8:
        return write_export(checkpoint, out, config, overwrite)
    plan = plan_run(config, options | {"device": "cpu"}, tested=checkpoint, as_trained=True)
    reading = {name: plan.cfg.data.get(name) for name in ("gsd", "image_gsd", "bands", "range")}
    return write_export(checkpoint, out, config, overwrite, plan.data, **reading)


def write_export(
    checkpoint: str | Path,
    out: Path,
    config: str | Path | None = None,
    overwrite: bool = False,
    data: LabelledData | None = None,
    int8: bool = True,
    **reading: Any,
) -> Exported:
    """With `data`, which has the model's classes, add the fast forms that it bears out."""
    model, card = load_model(checkpoint, config, read := read_checkpoint(checkpoint))
    file, agreement = to_onnx(model, card, str(out))
    file = replace(file, training=training_record(read))
    checks: Sequence[Check] = ()
    if data:
        if not data.roles.val:
            raise UserError(f"{data.root} has no validation images, on which --int8 is checked.")
        validation = data.records("val")
        training = data.records("train") if data.roles.train else validation
        file, checks = with_fast_forms(file, training, validation, int8, **reading)
    with replacing_ours(out, overwrite) as staged:
        staged.write_bytes(file.to_bytes())
    return Exported(out, card, agreement, checks)


def training_record(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return what lets `test` split and score the run's data as it did, without any path."""
    run = {key: checkpoint.run.get(key) for key in ("config", "epoch", "epochs", "seed")}
    run["recipe_version"] = RECIPE_VERSION  # since nothing of a recipe is left to undo
    data = checkpoint.run.get("data", {})
    keys = "name", "fingerprint", EARLIER_FINGERPRINT, "roles"
    run["data"] = {key: data[key] for key in keys if key in data}
    for part in ("settings", "options"):
        run[part] = {
            key: value
            for key, value in checkpoint.run.get(part, {}).items()
            if key.startswith(("data.", "test_evaluator.protocol")) and key != "data.root"
        }
    return {"run": run, **{key: vars(checkpoint)[key] for key in ("trained_on", "validated_on")}}
