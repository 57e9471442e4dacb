"""Batches drawn in processes, as they are for a GPU."""

import gc
import multiprocessing
import os
import signal
import sys
import time

import numpy as np
import pytest
import torch

from mmrs.datasets import read_dataset
from mmrs.errors import UserError
from mmrs.loading.cache import ImageCache
from mmrs.loading.sources import TrainingViews
from mmrs.loading.training import PlannedLoader
from mmrs.loading.workers import Workers

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they are forked")


def fill(job, pixels):
    if job is None:
        raise UserError("a.png is damaged")
    pixels[:] = job
    return job


def test_they_give_the_batches_of_threads_in_each_epoch_and_end_with_their_loader(scenes):
    views, before = TrainingViews(read_dataset(scenes), 64), multiprocessing.active_children()
    settings = {"mosaic": 1, "mixup": 0.5, "scale": (0.5, 1.5)}
    loader = PlannedLoader(views, ImageCache(views.always, 1e9), settings, 64, 1, 9, num_workers=2)
    next(loader.batches_from_workers())  # an epoch that is abandoned
    for epoch in (3, 1):
        loader.epoch = epoch
        for expected, found in zip(loader.batches(), loader.batches_from_workers(), strict=True):
            torch.testing.assert_close(found, expected, rtol=0, atol=0)
    del loader
    assert set(multiprocessing.active_children()) <= set(before)


def test_a_batch_in_use_is_not_overwritten_while_the_workers_run_ahead():
    for job, (pixels, result) in enumerate(Workers(fill, (4,), 2).run(range(16))):
        time.sleep(0.02)
        assert result == job and np.all(pixels == job)


def test_a_users_error_arrives_as_it_was_raised():
    with pytest.raises(UserError, match=r"^a\.png is damaged$"):
        list(Workers(fill, (4,), 1).run([1, None]))


def test_sigterm_to_a_whole_job_is_no_fault_of_a_worker():
    before, workers = set(multiprocessing.active_children()), Workers(fill, (4,), 1)
    list(workers.run([1]))
    (child,) = set(multiprocessing.active_children()) - before
    os.kill(child.pid, signal.SIGTERM)
    child.join(30)
    assert child.exitcode == 0


def test_workers_that_are_collected_in_a_cycle_end_when_asked(monkeypatch):
    """A runner is such a cycle. Torch kills a worker only after waiting five seconds for it."""
    killed, before = [], set(multiprocessing.active_children())
    terminate = multiprocessing.process.BaseProcess.terminate
    monkeypatch.setattr(
        multiprocessing.process.BaseProcess, "terminate", lambda p: killed.append(terminate(p))
    )
    workers = Workers(fill, (4,), 1)
    workers.cycle = workers
    list(workers.run([1, 2]))
    del workers
    gc.collect()
    assert not killed and set(multiprocessing.active_children()) <= before
