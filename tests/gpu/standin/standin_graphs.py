"""The stand-in's streams and CUDA graphs. Where CUDA would silently go wrong, these raise.

- A capture runs nothing: its writes and random draws are undone, and its results are not numbers.
- It needs a stream other than the default, and may not wait, pin memory or meet a new convolution.
  In the default mode, no other thread may pin memory either. Any of those spoils it for good.
- A replay uses the addresses and the host's numbers of its capture, and keeps no input alive.
- A replay writes over the results of the other graphs in its pool.
"""

import contextlib
import itertools
import threading
import weakref

import torch
from torch.utils._python_dispatch import _disable_current_modes

capturing = None  # the graph that is being captured
sync_debug_mode = 0
on_replay = []  # each is called with the graph
on_wait = []
_local, _pools, _pool_numbers = threading.local(), {}, itertools.count(1)


def refuse(what):
    """Spoil the capture, if there is one, as CUDA does."""
    if capturing is not None:
        capturing.is_spoiled = True
        raise RuntimeError(f"CUDA error: {what} is not permitted when a stream is capturing")


def note_wait(what):
    if threading.current_thread() is threading.main_thread():
        refuse(what)
        if sync_debug_mode == "error":
            raise RuntimeError(f"called a synchronizing CUDA operation: {what}")
    elif capturing is not None and capturing.mode == "global":
        refuse(what)


def note_pinning():
    is_capturing_thread = threading.current_thread() is threading.main_thread()
    if capturing is not None and (is_capturing_thread or capturing.mode == "global"):
        refuse("pinning memory")


def synchronize(*_):
    note_wait("synchronize")
    if threading.current_thread() is threading.main_thread():
        for observe in on_wait:
            observe()


def set_sync_debug_mode(mode):
    global sync_debug_mode
    sync_debug_mode = mode


class Event:
    synchronize = synchronize


class Stream:
    def __init__(self, device=None):
        pass

    def wait_stream(self, other):
        refuse("waiting for a stream outside the capture")

    def record_event(self):
        return Event()


DEFAULT_STREAM = Stream()


def current_stream(device=None):
    return getattr(_local, "stream", DEFAULT_STREAM)


@contextlib.contextmanager
def stream(chosen):
    usual, _local.stream = current_stream(), chosen
    try:
        yield
    finally:
        _local.stream = usual


def graph_pool_handle():
    return 0, next(_pool_numbers)


class Address:
    """Where a tensor lay during a capture."""

    def __init__(self, tensor):
        self.storage = weakref.ref(tensor.untyped_storage())
        self.dtype = tensor.dtype
        self.layout = tensor.storage_offset(), tensor.shape, tensor.stride()

    def tensor(self):
        if (storage := self.storage()) is None:
            raise RuntimeError("a graph was replayed after memory that it uses was freed")
        return torch.empty(0, dtype=self.dtype).set_(storage, *self.layout)


def _mapped(change, kind, value):
    if isinstance(value, kind):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)([_mapped(change, kind, each) for each in value])
    if type(value) is dict:
        return {key: _mapped(change, kind, each) for key, each in value.items()}
    return value


def _tensors(value):
    found = []
    _mapped(found.append, torch.Tensor, value)
    return found


class Graph:
    def __init__(self):
        self.steps = []
        self.own = {}  # the storages that the capture made, by their ids
        self.is_ready = self.is_spoiled = self.holds_results = False

    def capture_begin(self, pool=None, capture_error_mode="global"):
        global capturing
        if current_stream() is DEFAULT_STREAM:
            raise RuntimeError("CUDA graphs must be captured on a non-default stream")
        if capturing is not None or self.is_ready:
            raise RuntimeError("a capture is already under way, or this graph has one")
        self.mode, self.pool = capture_error_mode, pool or graph_pool_handle()
        _pools.setdefault(self.pool, weakref.WeakSet()).add(self)
        self.before, self.random_state = {}, torch.get_rng_state()
        capturing = self

    def record(self, compute, arguments, host_numbers, does_work):
        """Compute an operator, since what follows needs its shapes, and keep it for the replays."""
        given = {id(t.untyped_storage()): t.untyped_storage() for t in _tensors(arguments)}
        for key, storage in given.items():
            if key not in self.own and key not in self.before:
                self.before[key] = storage, storage.clone()
        result = compute(*arguments)
        results = [t if id(t.untyped_storage()) not in given else None for t in _tensors([result])]
        fresh = [tensor for tensor in results if tensor is not None]
        self.own |= {id(t.untyped_storage()): t.untyped_storage() for t in fresh}
        if does_work or fresh:

            def kept(tensor):
                return tensor.clone() if any(tensor is t for t in host_numbers) else Address(tensor)

            self.steps.append((compute, *_mapped(kept, torch.Tensor, (arguments, results))))
        return result

    def capture_end(self):
        global capturing
        capturing = None
        with _disable_current_modes():
            for storage, values in self.before.values():
                storage.copy_(values)
            self.before = None
            self._spoil_results()
        torch.set_rng_state(self.random_state)
        if self.is_spoiled:
            raise RuntimeError(
                "CUDA error: operation failed due to a previous error during capture"
            )
        self.is_ready = True

    def _spoil_results(self):
        for storage in self.own.values():
            storage.fill_(255)  # NaN, in any float
        self.holds_results = False

    def replay(self):
        if not self.is_ready:
            raise RuntimeError("Called CUDAGraph::replay without a preceding successful capture")
        refuse("a replay")
        with _disable_current_modes(), torch.no_grad():
            for other in _pools[self.pool]:
                if other is not self and other.holds_results:
                    other._spoil_results()
            for compute, *addresses in self.steps:
                arguments, results = _mapped(Address.tensor, Address, addresses)
                for kept, new in zip(results, _tensors([compute(*arguments)]), strict=True):
                    if kept is not None:
                        kept.copy_(new)
        self.holds_results = True
        for observe in on_replay:
            observe(self)


class graph:
    """As torch's context, which leaves its stream in use if the capture fails."""

    def __init__(self, cuda_graph, pool=None, stream=None, capture_error_mode="global"):
        self.graph, self.stream = cuda_graph, stream or Stream()
        self.options = pool, capture_error_mode

    def __enter__(self):
        synchronize()
        self.usual, _local.stream = current_stream(), self.stream
        self.graph.capture_begin(*self.options)

    def __exit__(self, *error):
        self.graph.capture_end()
        _local.stream = self.usual
