"""Progress of a prediction, on stderr."""

import time

from rich.console import Console
from rich.progress import Progress

from mmrs.inference.job import distributed

_LOG_SECONDS = 30


class Listener:
    """Told how the work goes. This one ignores it; `advance` may come from any thread."""

    def start(self, images: int) -> None:
        """This process will handle so many images."""

    def advance(self, share: float) -> None:
        """This share of one image is done."""

    def searched(self) -> None:
        """The search is done, and nothing is written until this returns."""

    def say(self, message: str) -> None:
        """How an image is read, or why it could not be."""


class ProgressBar(Listener):
    """A bar in a terminal. In a log, and from each of several ranks, a line now and then."""

    def __init__(self) -> None:
        rank, size = distributed.rank_and_size()
        self.console = Console(stderr=True, soft_wrap=True, highlight=False, emoji=False)
        self.is_live = self.console.is_terminal and size == 1
        self.bar = Progress(console=self.console, transient=True, disable=not self.is_live)
        self.title = "Detecting" if size == 1 else f"Rank {rank}"
        self.logged = time.monotonic()

    def start(self, images: int) -> None:
        self.task = self.bar.add_task(self.title, total=images)

    def advance(self, share: float) -> None:
        self.bar.advance(self.task, share)
        if not self.is_live and time.monotonic() - self.logged > _LOG_SECONDS:
            self.logged = time.monotonic()
            self.say(f"{self.title}: {self.bar.tasks[0].percentage:.0f}%")

    def say(self, message: str) -> None:
        self.console.print(message, markup=False)

    def __enter__(self) -> "ProgressBar":
        self.bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.bar.stop()
