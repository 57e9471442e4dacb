"""The parameter, FLOP and speed cells, measured once for all the rows that share a model."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from mmrs.errors import UserError
from mmrs.suites import frame_rate
from mmrs.suites.complexity import Complexity, count
from mmrs.suites.suite import Row, Suite


class Costs:
    """`device` is where speed is timed; None leaves those cells empty."""

    def __init__(self, device: torch.device | None, say: Callable[[str], None]) -> None:
        self.device, self.say = device, say
        self._counts: dict[tuple[str, int], Complexity] = {}
        self._speeds: dict[tuple[str, int], float] = {}

    def cells(
        self, suite: Suite, row: Row, model: Mapping[str, Any], img_scale: int
    ) -> dict[str, Any]:
        counted, timed = (repr(model), suite.size), (repr(model), img_scale)
        if counted not in self._counts:
            self._counts[counted] = count(model, suite.size)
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
