"""A training step that replays a CUDA graph where it can, and is eager where it cannot.

At a small batch, Python takes longer to issue a batch's 1,700 operators than a GPU takes to run
them. A graph issues them all at once. The optimiser and the EMA stay outside it, since they are few
operators, and their learning rates and shares are Python numbers that change.

Capturing and checking leave no trace in the model, and which graph a batch takes depends on that
batch alone. So a resumed run repeats an unbroken one.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from mmrs.devices import capture, warm_up
from mmrs.engine.graphs.checking import difference, effects_of, undone
from mmrs.engine.graphs.eligibility import parts_of, recorded_state
from mmrs.engine.optim.wrapper import SummingOptimWrapper
from mmrs.loading.training import Batch
from mmrs.models.detector import OneStageDetector
from mmrs.models.preprocessor import target_rows

Losses = dict[str, Tensor]
# For each graph. The second has other labels than those that the graph was captured with.
CHECKED_REPLAYS = 2


class _Unfit(Exception):
    """A graph should not be used, for the reason given."""


class _Graph:
    """One captured pass. It reads its inputs from tensors of its own, which a replay refills."""

    def __init__(self, inputs: Tensor, labels: Sequence[Tensor]) -> None:
        self.inputs = inputs.clone()
        self.labels = [label.to(inputs.device) for label in labels]
        self.checks_left = CHECKED_REPLAYS

    def capture(self, run: Callable[[], Losses], pool: tuple[int, int]) -> None:
        def stacked() -> Tensor:
            losses = run()
            self.names = list(losses)
            return torch.stack(list(losses.values()))

        self.graph, self.losses = capture(stacked, self.inputs.device, pool)

    def replay(self, inputs: Tensor, labels: Sequence[Tensor]) -> Losses:
        self.inputs.copy_(inputs)
        for kept, label in zip(self.labels, labels, strict=True):
            kept.copy_(label.pin_memory(), non_blocking=True)
        self.graph.replay()
        # A copy, since the next replay of any graph in the pool writes over it.
        return dict(zip(self.names, self.losses.clone(), strict=True))


class GraphedStep:
    """Stands in for the detector's `train_step`.

    Args:
        shape: That of the batches to replay, (B, bands, H, W). Others are eager.
        why_not: Gives the reason why the model, as it is now, may not be replayed.
    """

    def __init__(
        self,
        detector: OneStageDetector,
        wrapper: SummingOptimWrapper,
        shape: Sequence[int],
        why_not: Callable[[], str | None],
        log: Callable[[str], None],
    ) -> None:
        self.detector, self.wrapper, self.shape = detector, wrapper, tuple(shape)
        self.why_not, self.log = why_not, log
        self.is_on, self.batches, self.replays = True, 0, 0
        self._parts: list = []
        self._state: list | None = None
        self._graphs: dict[tuple, _Graph] = {}
        self._gradients: dict[Tensor, Tensor] = {}  # by weight: what the graphs add to

    def __call__(self, batch: Batch, begins_epoch: bool) -> Losses | None:
        """Train on a batch. With None it did not, since graphs are off."""
        if self.is_on and self._state != recorded_state(self._parts):
            self._follow_model(begins_epoch)
        if not self.is_on:
            return None
        self.batches += 1
        with self.wrapper.casting():
            data = self.detector.data_preprocessor(batch, True)
        inputs, samples = data["inputs"], data["data_samples"]
        graph, labels = self._graph_for(inputs, samples)
        if graph:
            losses = graph.replay(inputs, labels)
            self.replays += 1
        else:
            losses = self._run(inputs, samples)
        if self.wrapper.should_update():
            self.wrapper.step()
            self.wrapper.zero_grad()
        return losses

    def _run(self, inputs: Tensor, samples: Mapping | list) -> Losses:
        with self.wrapper.casting():
            losses = self.detector(inputs, samples, mode="loss")
        total, named = self.detector.parse_losses(losses)
        self.wrapper.backward(total)
        # Detached: autograd's nodes remember their stream, and must not last into a capture.
        return {name: loss.detach() for name, loss in named.items()}

    def _follow_model(self, begins_epoch: bool) -> None:
        """Start again from the model as it now is. One that changes all the time is eager."""
        self._drop_graphs()
        self._parts = parts_of(self.detector)
        self._state = recorded_state(self._parts)
        if reason := self.why_not():
            self._turn_off(reason)
        elif not begins_epoch:
            self._turn_off("the model was changed in the middle of an epoch")

    def _graph_for(
        self, inputs: Tensor, samples: Mapping | list
    ) -> tuple[_Graph | None, Sequence[Tensor]]:
        """A graph that is ready for this batch, if it may have one, and the labels to give it."""
        if inputs.shape != self.shape:
            return None, ()
        labels = self.detector.bbox_head.pad_labels(target_rows(samples), self.shape)
        if labels is None:
            return None, ()
        key = inputs.stride(), *(label.shape for label in labels)
        try:
            if key not in self._graphs:
                self._graphs[key] = self._capture(inputs, labels)
            self._attach_gradients()
            if self._graphs[key].checks_left:
                self._check(self._graphs[key], inputs, samples, labels)
            return self._graphs[key], labels
        except _Unfit as error:
            reason = str(error)
        except Exception as error:  # If the model itself is at fault, the eager pass shows it.
            cause = str(error).strip().partition("\n")[0]
            reason = f"the capture failed ({type(error).__name__}: {cause})"
        self._turn_off(reason)
        return None, ()

    def _capture(self, inputs: Tensor, labels: Sequence[Tensor]) -> _Graph:
        graph, device = _Graph(inputs, labels), inputs.device
        run = partial(self._run, graph.inputs, {"padded_labels": graph.labels})
        with undone(self.detector, device):
            warm_up(run, device)
            trained = [weight for weight in self.detector.parameters() if weight.grad is not None]
        if not self._graphs:
            # Graphs share one pool of memory, which eager batches and validation cannot use.
            if torch.cuda.mem_get_info(device)[0] < torch.cuda.memory_reserved(device):
                raise _Unfit("a graph needs as much GPU memory again, and that is not free")
            self._pool = torch.cuda.graph_pool_handle()
            self._gradients = {weight: torch.zeros_like(weight) for weight in trained}
        self._attach_gradients()
        graph.capture(run, self._pool)
        return graph

    def _attach_gradients(self) -> None:
        """Put the gradients where the graphs add to them. `zero_grad` takes them away."""
        cleared = []
        for weight, gradient in self._gradients.items():
            if weight.grad is None:
                cleared.append(gradient)
                weight.grad = gradient
            elif weight.grad is not gradient:  # an eager batch made another
                weight.grad = gradient.copy_(weight.grad)
        if cleared:
            torch._foreach_zero_(cleared)

    def _check(
        self, graph: _Graph, inputs: Tensor, samples: Mapping | list, labels: Sequence[Tensor]
    ) -> None:
        eagerly = partial(self._run, inputs, samples)
        replayed, eager, again = (
            effects_of(run, self.detector, inputs.device)
            for run in (partial(graph.replay, inputs, labels), eagerly, eagerly)
        )
        if found := difference(replayed, eager, again, self.wrapper.amp_dtype):
            raise _Unfit(f"a replay is wrong: {found}")
        # float16's first gradients overflow, until its loss scale has fallen.
        if eager.gradients.isfinite().all():
            graph.checks_left -= 1

    def _turn_off(self, reason: str) -> None:
        self.is_on = False
        self._drop_graphs()
        self.log(f"Training without CUDA graphs, since {reason}")

    def _drop_graphs(self) -> None:
        if self._graphs:
            torch.cuda.synchronize()  # a replay may still be using their memory
        self._graphs, self._gradients = {}, {}
