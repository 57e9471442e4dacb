"""Running an mmrs command on the stand-in device, and noting what the device was asked to do."""

import contextlib
import io
import statistics
from collections import Counter
from dataclasses import dataclass, field
from types import SimpleNamespace
from unittest import mock

import faults
import standin_gpu
import standin_graphs
import torch

from mmrs.cli import main
from mmrs.engine.loops.training import DetectionTrainLoop

NO_KERNEL = {
    *("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"),
    *("_unsafe_view", "lift_fresh", "_local_scalar_dense", "detach_"),
}


@dataclass
class Observed:
    status: int = 0
    printed: str = ""
    operations: Counter = field(default_factory=Counter)
    # The dtype of each convolution, and whether cuDNN was allowed TF32 for it.
    trained_in: set = field(default_factory=set)
    scored_in: set = field(default_factory=set)
    captured: int = 0
    replays: int = 0
    streams_made: int = 0
    # The launches and syncs of each batch, from its upload to the last hook after it.
    spans: list = field(default_factory=list)
    span: list = field(default_factory=lambda: [0, 0])

    @property
    def step(self):
        """The median launches and syncs. The first steps capture, and start the optimiser."""
        return tuple(statistics.median(column) for column in zip(*self.spans[2:], strict=True))

    def note_replay(self, graph):
        self.replays += 1
        self.span[0] += 1

    def note_wait(self):
        self.span[1] += 1

    def note(self, op, args, kwargs, result, waits):
        name, _, _, changes_view, _ = standin_gpu.facts(op)
        self.operations[name] += 1
        self.captured += standin_graphs.capturing is not None
        if name == "convolution":
            kinds = self.trained_in if torch.is_grad_enabled() else self.scored_in
            kinds.add((result.dtype, torch.backends.cudnn.conv.fp32_precision == "tf32"))
        if not (op.is_view or name in NO_KERNEL or changes_view):
            self.span[0] += sum(args[-1]) if name == "convolution_backward" else 1
        self.span[1] += bool(waits)


def run_command(words, has_bfloat16=True, memory_gb=80, fault=None):
    """`fault` names a function of `faults.py`, which gives a context to run the command in."""
    seen, printed, run_iter = Observed(), io.StringIO(), DetectionTrainLoop.run_iter

    def counted(*args, **kwargs):
        run_iter(*args, **kwargs)
        seen.spans.append(seen.span)
        seen.span = [0, 0]

    def is_bf16_supported(including_emulation=True):
        return has_bfloat16 or including_emulation

    def stream(device=None):
        seen.streams_made += 1
        return standin_graphs.Stream()

    card = SimpleNamespace(total_memory=memory_gb * 2**30)
    with (
        # As the fixture `brief_ending` does. The tests of the scripts run both on the device.
        mock.patch("mmrs.engine.loops.calibration.tta_factor_of", return_value=1.0),
        mock.patch("mmrs.engine.records.run_files.plot_history"),
        mock.patch.object(torch.cuda, "Stream", stream),
        mock.patch.object(torch.cuda, "get_device_properties", return_value=card),
        mock.patch.object(standin_gpu, "observers", [seen.note]),
        mock.patch.object(standin_graphs, "on_replay", [seen.note_replay]),
        mock.patch.object(standin_graphs, "on_wait", [seen.note_wait]),
        mock.patch.object(DetectionTrainLoop, "run_iter", counted),
        getattr(faults, fault)() if fault else contextlib.nullcontext(),
        mock.patch.object(torch.cuda, "is_bf16_supported", is_bf16_supported),
        contextlib.redirect_stdout(printed),
        contextlib.redirect_stderr(printed),
    ):
        seen.status = main(words)
    seen.printed = printed.getvalue()
    return seen
