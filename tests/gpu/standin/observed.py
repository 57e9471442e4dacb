"""Running an mmrs command on the stand-in device, and noting what the device was asked to do."""

import contextlib
import io
import statistics
from collections import Counter
from dataclasses import dataclass, field
from types import SimpleNamespace
from unittest import mock

import standin_gpu
import torch

from mmrs.cli import main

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
    streams_made: int = 0
    # Launches and syncs, from each backward pass to the next.
    spans: list = field(default_factory=lambda: [[0, 0]])

    @property
    def step(self):
        """The median launches and syncs. The first step makes the optimiser's state."""
        return tuple(statistics.median(column) for column in zip(*self.spans[2:-1], strict=True))

    def note(self, op, args, kwargs, result, waits):
        name, _, _, changes_view, _ = standin_gpu.facts(op)
        self.operations[name] += 1
        self.captured += standin_gpu.recording is not None
        if name == "convolution":
            kinds = self.trained_in if torch.is_grad_enabled() else self.scored_in
            kinds.add((result.dtype, torch.backends.cudnn.conv.fp32_precision == "tf32"))
        if not (op.is_view or name in NO_KERNEL or changes_view):
            self.spans[-1][0] += sum(args[-1]) if name == "convolution_backward" else 1
        self.spans[-1][1] += bool(waits)


def run_command(words, has_bfloat16=True, memory_gb=80):
    seen, printed, backward = Observed(), io.StringIO(), torch.Tensor.backward

    def counted(*args, **kwargs):
        seen.spans.append([0, 0])
        return backward(*args, **kwargs)

    def is_bf16_supported(including_emulation=True):
        return has_bfloat16 or including_emulation

    def stream(device=None):
        seen.streams_made += 1
        return torch.cuda.current_stream()

    card = SimpleNamespace(total_memory=memory_gb * 2**30)
    with (
        # As the fixture `brief_ending` does. The tests of the scripts run both on the device.
        mock.patch("mmrs.engine.loops.calibration.tta_factor_of", return_value=1.0),
        mock.patch("mmrs.engine.records.run_files.plot_history"),
        mock.patch.object(torch.cuda, "Stream", stream),
        mock.patch.object(torch.cuda, "get_device_properties", return_value=card),
        mock.patch.object(standin_gpu, "observers", [seen.note]),
        mock.patch.object(torch.Tensor, "backward", counted),
        mock.patch.object(torch.cuda, "is_bf16_supported", is_bf16_supported),
        contextlib.redirect_stdout(printed),
        contextlib.redirect_stderr(printed),
    ):
        seen.status = main(words)
    seen.printed = printed.getvalue()
    return seen
