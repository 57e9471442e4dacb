"""A review in the browser: all that the page asks of a layer, as plain values."""

import hashlib
import os
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mmrs.errors import UserError
from mmrs.layer.geopackage import transaction
from mmrs.layer.scenes import SearchedScene
from mmrs.review import scene_views
from mmrs.review.choosing import check_by_choice, is_checked, number_of, random_number
from mmrs.review.classes import add_class, added_classes, remove_class
from mmrs.review.counting import Counts
from mmrs.review.editing import Conflict, EarlierRow, PlotMarks, version_of
from mmrs.review.listing import list_review
from mmrs.review.overviews import ScenePictures
from mmrs.review.plots import Plots, Step
from mmrs.review.running_totals import describe_totals
from mmrs.review.sizes import UsualSizes

if TYPE_CHECKING:
    from mmrs.review.assistant import Assistant

_STEPS_AHEAD = 2  # whose pictures the page fetches beforehand
_CHANGED = "This {} was changed in another tab or program, and is shown afresh."


class Session:
    """Any thread may call it. The page knows a plot by its cell, and a scene by its index."""

    def __init__(self, path: str | Path, seed: int | None = None) -> None:
        self.path, self.lock = Path(path), threading.RLock()
        self._earlier: dict[int, dict[str, EarlierRow]] = defaultdict(dict)
        self.assistant: Assistant | None = None
        self._open(seed)
        self.pictures = ScenePictures(self.plots.layer)

    def _open(self, seed: int | None = None) -> None:
        plots = Plots(self.path)
        plots.begin(seed)
        self.plots, self.counts, self._sizes = plots, Counts(plots), UsualSizes(plots.layer)
        self._teach()

    def begin_learning(self, weights: str | Path | None = None) -> None:
        """From now on the quick learner follows the review, if it suits the layer."""
        from mmrs.review.assistant import Assistant  # and so OpenVINO, which a count never needs

        with self.lock:
            self.assistant = Assistant(self, weights)

    def _teach(self) -> None:
        if self.assistant:
            self.assistant.wake()

    def reopen(self) -> None:
        """Go on with the layer as it now is, once a new prediction has taken its place."""
        with self.lock:
            self._open()
            self._earlier.clear()
            self.pictures.close()
            self.pictures = ScenePictures(self.plots.layer)

    def close(self) -> None:
        if self.assistant:
            self.assistant.close()
        self.pictures.close()

    @contextmanager
    def opened(self, writes: bool = False) -> Iterator[sqlite3.Connection]:
        with self.lock:
            self._follow_layer()
            with self.plots.opened(writes) as file:
                yield file

    def _follow_layer(self) -> None:
        with transaction(self.path) as file:
            is_current = self.plots.layer.is_current(file)
        if not is_current:
            self.reopen()

    def step(self, cell: int | None = None, screen: int | None = None) -> dict[str, Any]:
        """What the page shows: this cell's plot, this screen, or else whatever is next."""
        with self.opened() as file:
            plots, steps = self.plots, list(islice(self.plots.steps(file), _STEPS_AHEAD + 1))
            listed = list_review(plots, file, next(iter(steps), None))
            if cell is None and screen is None:
                # A chosen plot that a new class has opened again comes before the random ones.
                chosen = (e.cell for e in listed if not (e.checked or e.number or e.screen))
                if (cell := next(chosen, None)) is None and steps:
                    number, screen = steps.pop(0)
                    cell, screen = (plots.cell_of(number), None) if number else (None, screen)
            return {
                "layer": self._describe_layer(),
                "plot": None if cell is None else self._describe_plot(file, cell),
                "screen": None if screen is None else self._describe_screen(file, screen),
                "list": [entry._asdict() for entry in listed],
                "ahead": [place for step in steps for place in self._places_in(step)],
            }

    def _describe_layer(self) -> dict[str, Any]:
        job = self.plots.job
        return {
            "name": self.path.name,
            # By which a browser finds the changes that it could not save before a restart.
            "key": hashlib.sha256(os.fsencode(self.path.absolute())).hexdigest()[:16],
            "revision": job.revision,
            "classes": job.classes,
            "added": added_classes(self.plots.layer),
            "geometry": job.geometry,
            "has_model": job.has_model,
            "scenes": len(self.plots.scenes),
        }

    def _describe_plot(self, file: sqlite3.Connection, cell: int) -> dict[str, Any]:
        """The one place that says what a plot arrives with.

        The page saves every mark that is kept, so a new one enters the layer at the first save.
        """
        number, marks = random_number(self.plots, cell), self._marks(file, cell)
        awaits_head = bool(
            self.assistant and not (self.assistant.has_head or self.plots.job.has_model)
        )
        return scene_views.describe_cell(self.plots.layer, cell) | {
            "awaits_head": awaits_head,
            "number": number,
            "checked": is_checked(self.plots, cell),
            "version": marks.version,
            "marks": marks.describe(self.assistant.proposals(marks) if self.assistant else ()),
            "beside": list(scene_views.describe_beside(self.plots.layer, cell)),
            "sizes": self._sizes.of(file, marks.scene),
        }

    def _marks(self, file: sqlite3.Connection, cell: int) -> PlotMarks:
        return PlotMarks(self.plots.layer, file, cell, self._earlier[cell])

    def _describe_screen(self, file: sqlite3.Connection, screen: int) -> dict[str, Any]:
        plots, shown = self.plots, self.plots.screen(file, screen)
        places = [scene_views.describe_cell(plots.layer, plots.cell_of(p.number)) for p in shown]
        return {
            "number": screen,
            "version": version_of(plots.job, shown, places),
            "plots": [place | plot._asdict() for place, plot in zip(places, shown, strict=True)],
        }

    def _places_in(self, step: Step) -> Iterator[dict[str, Any]]:
        numbers = [step.plot] if step.plot else self.plots.numbers_on(step.screen or 0)
        for cell in map(self.plots.cell_of, numbers):
            yield scene_views.describe_cell(self.plots.layer, cell) | {"is_tile": not step.plot}

    def save(self, cell: int, version: str, marks: Any, checks_it: bool) -> dict[str, Any]:
        """Make the plot hold these marks. One that is checked stays so."""
        with self.lock:
            with self.opened(writes=True) as file:
                plots = self.plots
                number, was_checked = random_number(plots, cell), is_checked(plots, cell)
                plot = self._marks(file, cell)
                if version != plot.version:
                    raise Conflict(_CHANGED.format("plot"))
                before = set(plot.features.rows)
                ids = plot.save(marks)
                self._sizes.forget({row.name for row in before ^ set(plot.features.rows)})
                plots.held.pop(number_of(plots.layer, cell), None)
                if number:
                    plots.mark(file, number, checks_it or was_checked)
                elif checks_it and not was_checked:
                    check_by_choice(plots.layer, file, cell)
            if checks_it and not (number or was_checked):  # there is more known ground
                plots.forget()
            if checks_it or was_checked:
                self._teach()
        return {"version": plot.version, "ids": ids}

    def see_screen(self, screen: int, version: str, opened: list) -> None:
        """Check a screen's plots as empty, but for those with these numbers, which come next."""
        if not all(isinstance(number, int) for number in opened):
            raise UserError("These are not the numbers of plots.")
        with self.opened(writes=True) as file:
            if version != self._describe_screen(file, screen)["version"]:
                raise Conflict(_CHANGED.format("screen"))
            self.plots.see_screen(file, screen, opened)

    def add_class(self, name: str, split_from: str | None) -> None:
        with self._changing_classes() as file:
            add_class(self.plots.layer, file, name, split_from)

    def remove_class(self, name: str) -> None:
        with self._changing_classes() as file:
            remove_class(self.plots.layer, file, name)

    @contextmanager
    def _changing_classes(self) -> Iterator[sqlite3.Connection]:
        with self.lock:
            with self.opened(writes=True) as file:
                yield file
            if self.assistant:
                self.assistant.stop_map()  # which is of the classes as they were
            self._open()

    def totals(self, precision: float) -> dict[str, Any]:
        with self.lock:
            self._follow_layer()
            return describe_totals(self.counts.read(precision))

    def scene_map(self, index: int) -> dict[str, Any]:
        with self.opened():
            return scene_views.describe_map(self.plots.layer, self._scene(index), self.plots.checks)

    def centres(self, index: int, box: np.ndarray) -> list:
        with self.opened() as file:
            return scene_views.centres_in(self.plots.layer, file, self._scene(index), box)

    def picture(self, index: int, box: np.ndarray, most: int) -> tuple[np.ndarray, list, float]:
        """As `ScenePictures.read`, with boxes in the page's units. It never waits for a save."""
        scene = self._scene(index)
        pixels, shown, ready = self.pictures.read(
            index, scene_views.box_in_pixels(scene, box), most
        )
        return pixels, scene_views.box_on_page(scene, shown), ready

    def _scene(self, index: int) -> SearchedScene:
        if index >= len(self.plots.scenes):
            raise UserError(f"There is no image {index}.")
        return self.plots.scenes[index]
