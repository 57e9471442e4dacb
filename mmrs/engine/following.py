"""The settings that follow from a run's data."""

from mmengine import Config

from mmrs.datasets import LabelledData, choose_mode
from mmrs.errors import UserError
from mmrs.evaluation import detection_cap
from mmrs.models.card import MODES


def follow_data(cfg: Config, data: LabelledData) -> list[str]:
    """Set the config's classes, mode and detection cap. Returns what the log should say."""
    lines = [f"Data: {data.name}, {len(data.classes)} classes, in {data.root}", *data.notes]
    cfg.num_classes = len(data.classes)

    mode, reason = cfg.data.get("mode", "auto"), "as set"
    if mode == "auto":
        mode, reason = choose_mode(data, cfg.img_scale)
    elif mode not in MODES:
        raise UserError(f"data.mode is auto, resize or crop, not {mode!r}")
    cfg.data.mode = mode
    lines.append(f"Mode: {mode} at {cfg.img_scale} px ({reason})")

    # A paper's dataset has its own protocol, and one cap for every model.
    if data.protocol == "auto":
        most = max(len(record.boxes) for records in data.splits.values() for record in records)
        if detection_cap(most) > cfg.detections.max_per_img:
            cfg.detections.max_per_img = detection_cap(most)
            lines.append(
                f"Keeping {detection_cap(most)} detections an image, for up to {most} objects"
            )
    return lines
