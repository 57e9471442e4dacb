"""A one-stage model from mmyolo's or mmdet's configs, as a `OneStageDetector`."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from mmrs.errors import UserError
from mmrs.settings.unused import refuse_unknown
from mmrs.settings.upstream_hooks import bare_type

if TYPE_CHECKING:
    from mmengine import Config

# mmdet's detectors that are no more than a backbone, a neck and a dense head of boxes.
_MMDET = (
    "ATSS", "AutoAssign", "CenterNet", "DDOD", "FCOS", "FOVEA", "FSAF", "GFL", "NASFCOS", "PAA",
    "RTMDet", "RepPointsDetector", "RetinaNet", "SingleStageDetector", "TOOD", "VFNet", "YOLOF",
    "YOLOV3", "YOLOX",
)  # fmt: skip
_PREPROCESSORS = ("DetDataPreprocessor", "YOLOv5DetDataPreprocessor", "PPYOLOEDetDataPreprocessor")
# Inputs here are squares of one size, with no masks, so these have nothing to do.
_PADDING = ("pad_size_divisor", "pad_value", "pad_mask", "mask_pad_value", "non_blocking")
_STOCK_SIDE = 640  # the input size around which stock configs resize their batches
ONE_STAGE_ONLY = (
    "mmrs trains one-stage detectors of boxes: a backbone, a neck and a dense bbox_head. To "
    "compare "
    "another kind, train it with its own tool, and give a suite its results file."
)


def adopt_model(cfg: "Config") -> None:
    model = cfg.model
    if not all(isinstance(model.get(part), Mapping) for part in ("backbone", "bbox_head")):
        raise UserError(f"{bare_type(model) or 'this model'} is not supported. {ONE_STAGE_ONLY}")
    kind = bare_type(model)
    if kind not in ("YOLODetector", *_MMDET):
        return
    model.type = "OneStageDetector"
    scope = model.pop("_scope_", None) or ("mmyolo" if kind == "YOLODetector" else "mmdet")
    for name in ("backbone", "neck", "bbox_head"):
        for part in model[name] if isinstance(model.get(name), list) else [model.get(name)]:
            if part and scope == "mmdet":
                part.setdefault("_scope_", scope)
    is_synced = model.pop("use_syncbn", False)
    for part in (part for part in mappings_in(model) if part.get("type") == "SyncBN"):
        part["type"], is_synced = "BN", True  # which also runs on one device, and on the CPU
    if is_synced:
        cfg.setdefault("sync_bn", "torch")
    model.data_preprocessor = _preprocessor(model.get("data_preprocessor") or {})
    model.test_cfg = {"nms_pre": 30000, **(model.get("test_cfg") or {})}


def mappings_in(node: Any) -> Iterator[Any]:
    if isinstance(node, Mapping):
        yield node
        node = list(node.values())
    if isinstance(node, list | tuple):
        for item in node:
            yield from mappings_in(item)


def _preprocessor(stock: Mapping[str, Any]) -> Mapping[str, Any]:
    if stock and bare_type(stock) not in _PREPROCESSORS:
        return stock
    known = ("type", "_scope_", "mean", "std", "bgr_to_rgb", "batch_augments", *_PADDING)
    refuse_unknown(stock, known, "model.data_preprocessor")
    ours = {
        "type": "BatchPreprocessor",
        "mean": stock.get("mean") or [0, 0, 0],
        "std": stock.get("std") or [1, 1, 1],
        "bgr": not stock.get("bgr_to_rgb"),
    }
    for augment in stock.get("batch_augments") or ():
        if bare_type(augment) == "BatchFixedSizePad":
            continue
        if "random_size_range" not in augment:
            raise UserError(
                f"of batch_augments only random resizing works, not {bare_type(augment)}"
            )
        ours["type"], ours["interval"] = "MultiScalePreprocessor", augment.get("interval", 10)
        ours["scale_range"] = [side / _STOCK_SIDE for side in augment["random_size_range"]]
    return ours
