"""An exported model in INT8 and bfloat16, each kept only if it scores and counts as fp32 does."""

import io
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import openvino as ov

from mmrs.datasets import Record
from mmrs.evaluation.metric import summarise
from mmrs.evaluation.results_files import match_found
from mmrs.evaluation.thresholds import ENOUGH_TO_COMPARE
from mmrs.inference.backends.onnx_file import BFLOAT16, FP32, INT8, OnnxFile, Quantised
from mmrs.inference.backends.openvino_runtime import OpenVinoBackend, read_model, runs_well
from mmrs.inference.detector import Detector

AP_TOLERANCE, COUNT_TOLERANCE = 0.005, 0.02
_CALIBRATED_ON, _MOST_CHECKED = 32, 300  # images
# The share of a layer's values, at each end, that may lie outside its 256 levels. A few wild values
# can waste the levels, but finding them takes three times as long, so that is the second try.
CLIPPED = (0, 1e-4)


class Check(NamedTuple):
    """How one precision did on the validation images. With no AP, this processor lacks it."""

    precision: str
    AP: float | None
    detections: int
    is_kept: bool


def with_fast_forms(
    file: OnnxFile,
    training: Sequence[Record],
    validation: Sequence[Record],
    int8: bool = True,
    passes_too: Callable[[OpenVinoBackend], bool] | None = None,
    clippings: Sequence[float] = CLIPPED,
    **reading: Any,
) -> tuple[OnnxFile, list[Check]]:
    """Return the file with the forms that passed, and the check of each, with fp32's first.

    `reading` is as for `Detector`, and says how to read these images. Without `int8`, which
    takes half a minute to make, it tries only bfloat16. A processor without VNNI checks INT8 by
    emulation. `passes_too` is a further check, of each form that passes this one.
    """
    if sum(len(record.counted) for record in validation) < ENOUGH_TO_COMPARE:
        # Two forms of one model may be compared on any images.
        added = [record for record in _spread(training, _CALIBRATED_ON) if record not in validation]
        validation = [*validation, *(replace(r, image_id=f"train {r.image_id}") for r in added)]
    validation, exact = _spread(validation, _MOST_CHECKED), OpenVinoBackend(file, FP32)
    reading = {"classes": file.card.classes, **reading}  # those on request too
    ap, count = _measured(exact, validation, reading)

    def check(own: OnnxFile, precision: str) -> Check:
        if precision == BFLOAT16 and not runs_well(precision):
            return Check(precision, None, 0, False)
        backend = OpenVinoBackend(own, precision)
        own_ap, own_count = _measured(backend, validation, reading)
        # Where fp32 finds nothing, agreeing with it proves nothing.
        is_kept = bool(ap and count and abs(own_ap - ap) <= AP_TOLERANCE)
        is_kept &= abs(own_count - count) <= COUNT_TOLERANCE * count
        is_kept = is_kept and (passes_too is None or passes_too(backend))
        return Check(precision, own_ap, own_count, is_kept)

    checks = [Check(FP32, ap, count, True)]
    if int8:
        inputs = list(
            _busiest_inputs(Detector(exact, **reading), _spread(training, _CALIBRATED_ON))
        )
        for clipped in clippings:
            file = replace(file, int8=quantised(file, inputs, clipped))
            if (in_int8 := check(file, INT8)).is_kept:
                break
        checks.append(in_int8)
    checks.append(check(file, BFLOAT16))
    kept = tuple(check.precision for check in checks[1:] if check.is_kept)
    return replace(file, checked=kept, int8=file.int8 if INT8 in kept else None), checks


def quantised(file: OnnxFile, inputs: Sequence[np.ndarray], clipped: float) -> Quantised:
    """Return the network with its convolutions in INT8, over the ranges that these inputs give."""
    import nncf

    nncf.set_log_level(logging.ERROR)
    model = read_model(file)
    model.reshape([1, *model.input().partial_shape[1:]])
    _round_first_filters(model)
    settings = nncf.AdvancedQuantizationParameters(
        overflow_fix=nncf.OverflowFix.DISABLE,  # no sum saturates with VNNI, which alone runs it
        activations_range_estimator_params=_ranges(clipped),
    )
    # NNCF 3.5 warns of the earlier name, which is all that Python 3.10's NNCF has.
    scope = getattr(nncf, "Scope", None) or nncf.IgnoredScope
    with redirect_stdout(io.StringIO()), TemporaryDirectory() as folder:  # its progress bars
        model = nncf.quantize(
            model,
            nncf.Dataset([each[None] for each in inputs]),
            preset=nncf.QuantizationPreset.MIXED,
            subset_size=len(inputs),
            ignored_scope=scope(names=_left_in_floats(model), validate=False),
            advanced_parameters=settings,
        )
        ov.save_model(model, graph := Path(folder, "model.xml"), compress_to_fp16=False)
        return Quantised(graph.read_bytes(), graph.with_suffix(".bin").read_bytes())


def _ranges(clipped: float) -> Any:
    """NNCF's settings for the widest range of any input, less this share of its values."""
    from nncf.quantization import range_estimator as estimator

    if not clipped:
        return estimator.RangeEstimatorParametersSet.MINMAX
    ends = (
        estimator.StatisticsCollectorParameters(
            estimator.StatisticsType.QUANTILE, widest, quantile_outlier_prob=clipped
        )
        for widest in (estimator.AggregatorType.MIN, estimator.AggregatorType.MAX)
    )
    return estimator.RangeEstimatorParameters(*ends)


def _round_first_filters(model: Any) -> None:
    """Put the first convolution's weights on INT8's levels, in a way that keeps each filter's sum.

    An edge filter sums to nearly nothing. With each weight rounded to its nearest level, it would
    answer to brightness too, and a model would count more on some ground than on other.
    """
    first = next(node for node in model.get_ordered_ops() if node.get_type_name() == "Convolution")
    weights = first.input_value(1).get_node().data
    filters = weights.reshape(len(weights), -1).astype(np.float64)
    steps = np.abs(filters).max(1, keepdims=True).clip(min=1e-30) / 127
    levels = np.diff((filters / steps).cumsum(1).round(), prepend=0)
    rounded = (levels * steps).reshape(weights.shape).astype(weights.dtype)
    first.input(1).replace_source_output(ov.opset13.constant(rounded).output(0))


def _left_in_floats(model: Any) -> list[str]:
    """Name SimAM, and all from the last convolutions on, where 256 levels cannot place a box."""
    feeding = set()
    for node in reversed(nodes := model.get_ordered_ops()):
        if "Convolution" in node.get_type_name() or node.get_name() in feeding:
            feeding |= {value.get_node().get_name() for value in node.input_values()}

    def module_of(node: Any) -> str:
        return node.get_friendly_name().rpartition("/")[0]

    # By what it computes, since as a plugin it has a number for a name.
    attending = {module_of(node) for node in nodes if node.get_type_name() == "ReduceMean"}
    return [
        node.get_friendly_name()
        for node in nodes
        if node.get_name() not in feeding or module_of(node) in attending
    ]


def _spread(records: Sequence[Record], most: int) -> Sequence[Record]:
    return records[:: -(-len(records) // most)]


def _busiest_inputs(detector: Detector, records: Sequence[Record]) -> Iterator[np.ndarray]:
    """Yield what the network is given for each image, or for its tiles with most objects."""
    for record in records:
        prepared = detector.prepare(record.path)
        prepared.keep_busiest(record.counted, _CALIBRATED_ON // len(records))
        with prepared.scene:
            yield from (tile.padded()[0] for tile in prepared.read() if tile.pixels is not None)


def _measured(
    backend: OpenVinoBackend, records: Sequence[Record], reading: dict[str, Any]
) -> tuple[float, int]:
    """Return the AP, and the count at the model's own thresholds."""
    least, counter = (
        backend.card.test_cfg["score_thr"],
        Detector(backend, classes=reading["classes"]),
    )
    detector = Detector(backend, score_thr=least, for_scoring=True, **reading)
    found = [each.objects for each in detector([record.path for record in records])]
    scores = summarise(match_found(records, found, counter.classes))
    return scores["AP"] or 0.0, sum(len(counter.reported(each)) for each in found)
