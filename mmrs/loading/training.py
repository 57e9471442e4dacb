"""Augmented training batches. Each is a function of the seed, the epoch and its place in it."""

import copy
import math
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmrs.devices import side_stream, upload
from mmrs.geometry import Objects
from mmrs.loading.cache import GB, ImageCache
from mmrs.loading.plans import Augmentation, Plan, plan_sample
from mmrs.loading.prefetch import prefetched, read_ahead
from mmrs.loading.render_opencv import render
from mmrs.loading.render_torch import render_batch
from mmrs.loading.sources import TrainingView, TrainingViews, by_unlabelled
from mmrs.loading.workers import Workers
from mmrs.settings.unused import refuse_unknown

Batch = dict[str, Any]
_STEPS_QUEUED = 2


@dataclass
class TrainLoader:
    """The order of samples, and each rank's share. Subclasses make the pixels."""

    dataset: TrainingViews
    cache: ImageCache
    augmentation: Mapping[str, Any]
    img_scale: int
    batch_size: int
    max_epochs: int
    seed: int = 0
    num_workers: int = 0
    rank: int = 0
    world_size: int = 1
    epoch: int = 0
    device: torch.device = torch.device("cpu")  # noqa: RUF009

    def __len__(self) -> int:
        return math.ceil(len(self.dataset) / (self.batch_size * self.world_size))

    def __iter__(self) -> Iterator[Batch]:
        batches = self.batches()
        return uploaded(batches, self.device) if self.device.type == "cuda" else batches

    def batches(self) -> Iterator[Batch]:
        raise NotImplementedError

    @property
    def progress(self) -> float:
        return self.epoch / self.max_epochs

    def epoch_views(self) -> list[TrainingView]:
        return self.dataset.shuffled(np.random.default_rng([self.seed, self.epoch]))

    def places(self) -> list[list[int]]:
        """This rank's batches, as places in the epoch's order.

        Places past the end wrap around, so that every batch has one shape.
        """
        places = np.arange(len(self) * self.world_size * self.batch_size)
        return places.reshape(len(self), self.world_size, -1)[:, self.rank].tolist()

    def with_unlabelled(
        self, batch: Batch, views: Sequence[TrainingView], places: Sequence[int]
    ) -> Batch:
        """The batch, with a (B, classes) mask of those that each image does not label, if any."""
        if self.dataset.is_partly_labelled:
            names = (views[place % len(views)].record.unlabelled for place in places)
            mask = [[name in own for name in self.dataset.metainfo["classes"]] for own in names]
            batch["data_samples"]["unlabelled"] = torch.tensor(mask)
        return batch

    def rng(self, place: int) -> np.random.Generator:
        # NumPy pads a seed with zeros, so place 0 would repeat the stream of the shuffle.
        return np.random.default_rng([self.seed, self.epoch, place + 1])


@dataclass
class PlannedLoader(TrainLoader):
    """The default: mosaic, affine, mixup, HSV and flips with one resampling."""

    renderer: str = "auto"
    gpu_cache_gb: float = 0

    def __post_init__(self) -> None:
        refuse_unknown(self.augmentation, [f.name for f in fields(Augmentation)], "augmentation")
        if self.renderer == "auto":
            self.renderer = "torch" if self.gpu_cache_gb else "opencv"
        self.settings = Augmentation(**self.augmentation)
        if not self.cache.imagery.is_colour:
            self.settings = replace(self.settings, hsv=(0.0, 0.0, 0.0))
        self._on_device: dict[Any, Tensor] = {}
        self._room_on_device = self.gpu_cache_gb * GB
        self._drawn: tuple[int, list[TrainingView], dict] = (-1, [], {})

    def __iter__(self) -> Iterator[Batch]:
        if self.renderer == "torch":
            return self.batches()
        if self.device.type == "cuda" and self.num_workers and sys.platform == "linux":
            return uploaded(self.batches_from_workers(), self.device)
        return super().__iter__()

    def _draw(self) -> tuple[list[TrainingView], dict]:
        """Return this epoch's views, and the groups of them that may share a mosaic."""
        if self._drawn[0] != self.epoch:
            views = self.epoch_views()
            self._drawn = self.epoch, views, by_unlabelled(views)
        return self._drawn[1:]

    def _plan(self, place: int) -> Plan:
        views, partners = self._draw()
        view, rng = views[place % len(views)], self.rng(place)
        pool = partners[view.record.unlabelled]
        return plan_sample(view, pool, self.img_scale, self.settings, self.progress, rng)

    def _render(self, plan: Plan) -> np.ndarray:
        return render(plan, self.cache.pixels, self.img_scale, self.cache.imagery.channels)

    def _fill(self, job: tuple[int, list[int]], pixels: np.ndarray) -> list[Objects]:
        self.epoch, places = job
        plans = list(map(self._plan, places))
        for image, plan in zip(pixels, plans, strict=True):
            image[:] = self._render(plan)
        return [plan.objects for plan in plans]

    @cached_property
    def _workers(self) -> Workers:
        shape = self.batch_size, self.img_scale, self.img_scale, self.cache.imagery.channels
        # A copy, or a cycle would keep the processes alive after the loader is dropped.
        return Workers(copy.copy(self)._fill, shape, self.num_workers)

    def batches_from_workers(self) -> Iterator[Batch]:
        """The same as `batches`, but each one's pixels last only until the next is asked for."""
        (views, _), batches = self._draw(), self.places()
        filled = self._workers.run([(self.epoch, places) for places in batches])
        for (pixels, objects), places in zip(filled, batches, strict=True):
            batch = as_batch(torch.from_numpy(pixels).permute(0, 3, 1, 2), objects)
            yield self.with_unlabelled(batch, views, places)

    def batches(self) -> Iterator[Batch]:
        (views, _), batches = self._draw(), self.places()

        def prepare(place: int) -> tuple[Plan, Any]:
            plan = self._plan(place)
            if self.renderer == "opencv":
                return plan, self._render(plan)
            sources: Any = (tile.source for collage in plan.collages for tile in collage.tiles)
            return plan, {v: self.cache.pixels(v) for v in sources if v.key not in self._on_device}

        prepared = prefetched(prepare, batches, self.num_workers)
        for samples, places in zip(prepared, batches, strict=True):
            plans, pixels = zip(*samples, strict=True)
            if self.renderer == "opencv":
                inputs = stack_images(pixels)
            else:
                inputs = self._render_on_device(plans, {k: v for p in pixels for k, v in p.items()})
            batch = as_batch(inputs, [plan.objects for plan in plans])
            yield self.with_unlabelled(batch, views, places)

    def _render_on_device(
        self, plans: Sequence[Plan], decoded: dict[TrainingView, np.ndarray]
    ) -> Tensor:
        def pixels_of(view: TrainingView) -> Tensor:
            if view.key in self._on_device:
                return self._on_device[view.key]
            pixels = upload(torch.from_numpy(decoded[view].copy()), self.device)
            # Epochs visit images at random, so evicting would gain nothing.
            if pixels.nbytes <= self._room_on_device:
                self._on_device[view.key] = pixels
                self._room_on_device -= pixels.nbytes
            return pixels

        return render_batch(
            plans, pixels_of, self.img_scale, self.device, self.cache.imagery.channels
        )


def uploaded(batches: Iterator[Batch], device: torch.device) -> Iterator[Batch]:
    """Batches with their pixels on a GPU.

    A thread pins the next batch. It is copied on a stream of its own, which does not wait for the
    kernels that the last step left queued.
    """
    queued: deque[torch.cuda.Event] = deque()  # one after each step that the GPU has been given

    def pinned(batch: Batch) -> Batch:
        # A replayed step never waits, so batches would pile up in the memory of a slower GPU.
        while len(queued) > _STEPS_QUEUED:
            queued.popleft().synchronize()
        with torch.cuda.device(device):  # a new thread would open the first GPU
            return {**batch, "inputs": batch["inputs"].pin_memory()}

    copying, computing = side_stream(device), torch.cuda.current_stream(device)
    with closing(read_ahead(map(pinned, batches))) as ready:
        for batch in ready:
            with torch.cuda.stream(copying):
                pixels = batch["inputs"].to(device, non_blocking=True)
            computing.wait_stream(copying)
            pixels.record_stream(computing)  # or the next copy could reuse its memory too soon
            yield {**batch, "inputs": pixels}
            queued.append(computing.record_event())


def stack_images(images: Sequence[np.ndarray]) -> Tensor:
    """(H, W, bands) arrays as one (B, bands, H, W) tensor, which is channels-last in memory."""
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)


def as_batch(inputs: Tensor, objects: Sequence[Objects]) -> Batch:
    """mmyolo's batch: one row of image, label, x1, y1, x2, y2 for each object."""
    rows = [
        np.column_stack([np.full(len(own), image), own.labels, own.boxes.values])
        for image, own in enumerate(objects)
    ]
    targets = torch.from_numpy(np.concatenate(rows)).float()
    return {"inputs": inputs, "data_samples": {"bboxes_labels": targets}}
