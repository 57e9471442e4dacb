"""The parameter, FLOP and speed cells, measured once for all the rows that share a model."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from mmrs.engine.records.work_folder import LAST
from mmrs.errors import UserError
from mmrs.suites import frame_rate
from mmrs.suites.complexity import Complexity, count
from mmrs.suites.plan import Entry
from mmrs.suites.suite import Row, Suite
from mmrs.suites.views import load_backend, sample_inputs

_IMAGES_TIMED = 10


class Costs:
    """`device` is where speed is timed; None leaves those cells empty."""

    def __init__(self, device: torch.device | None, say: Callable[[str], None]) -> None:
        self.device, self.say = device, say
        self._counts: dict[tuple[str, int, bool], Complexity] = {}
        self._speeds: dict[tuple[str, int], float] = {}
        self._latencies: dict[Path, float] = {}

    def cells(
        self, suite: Suite, row: Row, model: Mapping[str, Any], img_scale: int
    ) -> dict[str, Any]:
        counted, timed = (repr(model), suite.size, suite.as_papers), (repr(model), img_scale)
        if counted not in self._counts:
            self._counts[counted] = count(model, suite.size, suite.as_papers)
        layer = self._counts[counted].modules.get(row.module)
        if layer is None:
            raise UserError(f"there is no module {row.module}; `mmrs info` lists the layers")
        cells: dict[str, Any] = {
            "params": layer.params / 1e6,
            "parameters": layer.params,
            "gflops": layer.gflops,
        }
        if layer.output:
            cells["output"] = "x".join(map(str, (*layer.output[1:], layer.output[0])))
        if self.device and "fps" in suite.columns and not row.module:
            if timed not in self._speeds:
                self.say(f"Timing {row.name} at {img_scale} px")
                self._speeds[timed] = frame_rate.frames_per_second(model, img_scale, self.device)
            cells["fps"] = self._speeds[timed]
        return cells

    def trained_cells(self, suite: Suite, row: Row, entry: Entry) -> dict[str, float]:
        """NMS takes a time that depends on what is found, so this needs weights and test images."""
        kept = [run for run in entry.runs if run.result and (run.folder / LAST).is_file()]
        if not (self.device and "latency" in suite.columns and kept and entry.data) or row.module:
            return {}
        if (folder := kept[0].folder) not in self._latencies:
            self.say(f"Timing {row.name} with NMS")
            backend = load_backend(folder / LAST, entry.cfg, str(self.device))
            images = sample_inputs(entry.data.records("test")[:_IMAGES_TIMED], backend)
            self._latencies[folder] = frame_rate.latency(backend, images)
        return {"latency": self._latencies[folder]}
