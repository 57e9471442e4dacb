"""Preparing batches in threads, which share one cache and copy nothing between processes."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")

BATCHES_AHEAD = 3


def prefetched(
    work: Callable[[Job], Result],
    batches: Iterable[Iterable[Job]],
    threads: int,
    ahead: int = BATCHES_AHEAD,
) -> Generator[list[Result], None, None]:
    """Yield the results of each batch of jobs, in order."""
    if not threads:
        yield from ([work(job) for job in batch] for batch in batches)
        return
    pool = ThreadPoolExecutor(threads)
    pending: deque[list[Future[Result]]] = deque()
    try:
        for batch in batches:
            pending.append([pool.submit(work, job) for job in batch])
            if len(pending) > ahead:
                yield [future.result() for future in pending.popleft()]
        while pending:
            yield [future.result() for future in pending.popleft()]
    finally:
        pool.shutdown(cancel_futures=True)


def read_ahead(items: Iterable[Result]) -> Generator[Result, None, None]:
    """Yield the items, none of which is None, while a thread prepares the next one."""
    iterator = iter(items)
    item = next(iterator, None)  # here, since a new thread must load PROJ's database again
    with ThreadPoolExecutor(1) as reader:
        while item is not None:
            pending = reader.submit(next, iterator, None)
            yield item
            item = pending.result()
