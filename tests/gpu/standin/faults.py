"""Ways in which a real GPU might go wrong, for the graphed step to guard against."""

import contextlib
from unittest import mock

import standin_gpu
import standin_graphs
import torch


def _replaying(change):
    """Graphs whose steps are not what was captured."""
    capture_end = standin_graphs.Graph.capture_end

    def changed(graph):
        capture_end(graph)
        graph.steps = change(graph.steps)

    return mock.patch.object(standin_graphs.Graph, "capture_end", changed)


def _without(name, steps):
    return [step for step in steps if standin_gpu.facts(step[0].args[0])[0] != name]


def gradients_are_not_added():
    return _replaying(lambda steps: _without("add_", steps))


def statistics_are_not_updated():
    def without_statistics(step):
        compute, (args, kwargs), results = step
        if standin_gpu.facts(compute.args[0])[0] == "native_batch_norm":
            args = (*args[:3], None, None, *args[5:])
        return compute, (args, kwargs), results

    return _replaying(lambda steps: list(map(without_statistics, steps)))


def labels_are_not_refilled():
    """The first replay is then right, and only a later one shows the fault."""
    copy = torch.Tensor.copy_

    def lost(target, source, non_blocking=False):
        return target if non_blocking else copy(target, source)

    return mock.patch.object(standin_gpu.OnGpu, "copy_", lost)


def capture_fails():
    def spoiled(graph, *args):
        standin_graphs.refuse("this operator")

    return mock.patch.object(standin_graphs.Graph, "record", spoiled)


@contextlib.contextmanager
def memory_is_short():
    with (
        mock.patch.object(torch.cuda, "memory_reserved", return_value=5 * 2**30),
        mock.patch.object(torch.cuda, "mem_get_info", return_value=(2 * 2**30, 8 * 2**30)),
    ):
        yield


def kernels_are_noisy():
    """No fault: a GPU's atomic sums come out otherwise each time. These do so by far more."""
    computed, noise = standin_gpu.computed, torch.Generator().manual_seed(0)

    def noisy(op, args, kwargs):
        result = computed(op, args, kwargs)
        if standin_gpu.facts(op)[0] == "convolution_backward":
            result[1].mul_(1 + 0.1 * torch.randn(result[1].shape, generator=noise))
        return result

    return mock.patch.object(standin_gpu, "computed", noisy)
