"""mmyolo's own YOLOv7-tiny config, pointed at a dataset, for the benchmarks to compare against."""

from collections.abc import Mapping
from pathlib import Path

import mmyolo
from mmengine import Config

from mmrs.datasets import coco_labels
from mmrs.files import write_json

BASE = ".mim/configs/yolov7/yolov7_tiny_syncbn_fast_8x16b-300e_coco.py"


def stock_config(data, size, folder):
    """Training only: no validation and no checkpoints."""
    records = data.records("train")
    labels = coco_labels(records, data.classes)
    for image, record in zip(labels["images"], records, strict=True):
        image["file_name"] = str(record.path)
    write_json(folder / "train.json", labels)

    cfg = Config.fromfile(Path(mmyolo.__file__).parent / BASE)
    dataset = cfg.train_dataloader.dataset
    dataset.update(
        data_root=None,
        ann_file=str(folder / "train.json"),
        data_prefix={"img": ""},
        metainfo={"classes": data.classes},
    )
    _set_size(dataset.pipeline, size)
    cfg.model.bbox_head.head_module.num_classes = len(data.classes)
    for name in ("val", "test"):
        cfg.update({f"{name}_{part}": None for part in ("dataloader", "evaluator", "cfg")})
    cfg.default_hooks.checkpoint = None
    cfg.work_dir = str(folder)
    return cfg


def _set_size(node, size):
    if isinstance(node, Mapping):
        for key, value in (("img_scale", size), ("border", -size // 2)):
            if key in node:
                node[key] = (value, value)
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        _set_size(child, size)
