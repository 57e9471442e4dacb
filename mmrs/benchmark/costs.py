"""The parameter, FLOP and speed cells, measured once for all the rows that share a model."""

from collections.abc import Callable
from typing import Any

import torch
from mmengine import Config

from mmrs.benchmark import speed
from mmrs.benchmark.complexity import Complexity, count
from mmrs.benchmark.suite import Row, Suite
from mmrs.errors import UserError


class Costs:
    """`device` is where speed is timed; None leaves those cells empty."""

    def __init__(self, device: torch.device | None, say: Callable[[str], None]) -> None:
        self.device, self.say = device, say
        self._counts: dict[tuple[str, int], Complexity] = {}
        self._speeds: dict[tuple[str, int], float] = {}

    def cells(self, suite: Suite, row: Row, cfg: Config) -> dict[str, Any]:
        counted, timed = (repr(cfg.model), suite.size), (repr(cfg.model), cfg.img_scale)
        if counted not in self._counts:
            self._counts[counted] = count(cfg.model, suite.size)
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
                self.say(f"Timing {row.name} at {cfg.img_scale} px")
                self._speeds[timed] = speed.frames_per_second(cfg.model, cfg.img_scale, self.device)
            cells["fps"] = self._speeds[timed]
        return cells
