"""CUDA's rules for graphs, each as a function to call in a process that has the stand-in."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch


def ones(*shape):
    return torch.ones(*shape, device="cuda")


def captured(work, **options):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph, **options):
        return graph, work()


def a_capture_runs_nothing():
    total, state = ones(3), torch.get_rng_state()
    graph, doubled = captured(lambda: total.add_(torch.rand(3, device="cuda")) * 2)
    assert total.tolist() == [1, 1, 1] and doubled.isnan().all()
    assert torch.equal(torch.get_rng_state(), state)
    graph.replay()
    assert (total > 1).all() and torch.equal(doubled, total * 2)


def a_replay_keeps_the_hosts_numbers():
    values, factor = ones(3), torch.tensor(2.0)
    graph, result = captured(lambda: values * factor)
    factor.fill_(5)
    values.fill_(3)
    graph.replay()
    assert result.tolist() == [6, 6, 6]


def a_graph_keeps_no_input_alive():
    held = [ones(3)]
    graph, _ = captured(lambda: held[0].add_(1) * 2)
    held.clear()
    with pytest.raises(RuntimeError, match="freed"):
        graph.replay()


def graphs_of_one_pool_write_over_each_other():
    values, pool = ones(3), torch.cuda.graph_pool_handle()
    (first, result), (second, _) = (captured(lambda: values * 2, pool=pool) for _ in range(2))
    first.replay()
    assert result.tolist() == [2, 2, 2]
    second.replay()
    assert result.isnan().all()


def what_is_forbidden_spoils_a_capture_even_if_it_is_caught():
    values, image, kernel = ones(3), ones(1, 1, 7, 11), ones(1, 1, 3, 3)
    for forbidden in (
        lambda: values.sum().item(),
        lambda: values.nonzero(),
        lambda: values[values > 0],
        lambda: torch.tensor([1.0], device="cuda"),
        lambda: torch.ones(3).pin_memory(),
        lambda: torch.conv2d(image, kernel),
        torch.cuda.synchronize,
    ):

        def caught(forbidden=forbidden):
            with pytest.raises(RuntimeError, match="not permitted"):
                forbidden()

        with pytest.raises(RuntimeError, match="previous error"):
            captured(caught)


def only_a_thread_local_capture_lets_another_thread_pin():
    def pin_in_a_thread():
        with ThreadPoolExecutor(1) as thread:
            thread.submit(torch.ones(3).pin_memory).exception()

    captured(pin_in_a_thread, capture_error_mode="thread_local")
    with pytest.raises(RuntimeError, match="previous error"):
        captured(pin_in_a_thread)


def the_default_stream_cannot_capture():
    with pytest.raises(RuntimeError, match="non-default stream"):
        torch.cuda.CUDAGraph().capture_begin()
