"""`mmrs.train`: the command `mmrs train` from Python."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mmrs.engine.plan.run import train_with
from mmrs.engine.records.work_folder import BEST, LAST
from mmrs.settings import run_options


class Trained(NamedTuple):
    best: Path
    last: Path
    scores: dict[str, Any]  # of `last`, on the validation images


def train(
    config: str | Path | None = None,
    *,
    data: Any = None,
    epochs: int | None = None,
    imgsz: int | None = None,
    batch: int | None = None,
    seed: int | None = None,
    work_dir: str | Path | None = None,
    device: str | None = None,
    weights: str | Path | None = None,
    resume: bool | str = False,
    amp: bool | None = None,
    boxes: str | None = None,
    mode: str | None = None,
    gsd: float | None = None,
    image_gsd: float | None = None,
    bands: Sequence[int | str] | None = None,
    range: Sequence[float] | None = None,
    cfg_options: Mapping[str, Any] | None = None,
) -> Trained:
    """Train a detector. The arguments are the flags of `mmrs train`."""
    imagery = {"mode": mode, "gsd": gsd, "image_gsd": image_gsd, "bands": bands, "range": range}
    flags = {
        **run_options(data, epochs, imgsz, batch, seed, work_dir, device),
        **{f"data.{name}": value for name, value in imagery.items()},
        **{
            "weights": weights and str(weights),
            "resume": resume or None,
            "speed.amp": amp,
            "boxes": boxes,
        },
    }
    options = {key: value for key, value in flags.items() if value is not None}
    runner = train_with(config, options | dict(cfg_options or {}))
    folder = Path(runner.work_dir)
    return Trained(folder / BEST, folder / LAST, runner.scored.get("last", {}))
