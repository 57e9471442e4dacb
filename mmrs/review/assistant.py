"""What the quick learner does for a review: proposed marks, a map, and its words on the page."""

from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mmrs.errors import UserError
from mmrs.geometry import Boxes
from mmrs.geometry.ground import holds
from mmrs.layer.edits import unchecked_edits
from mmrs.models.card_text import describe_terms
from mmrs.review.editing import Mark, PlotMarks, Unchecked
from mmrs.review.examples import read_checked
from mmrs.review.learning import COMING_PLOTS, Learning, Snapshot, starter_for, why_not_learned
from mmrs.review.mapping import Mapping
from mmrs.text import counted

if TYPE_CHECKING:
    from mmrs.review.session import Session

FEWEST_TO_MAP, ENOUGH_TO_MAP = 10, 50  # objects


class Assistant:
    def __init__(self, session: "Session", weights: str | Path | None = None) -> None:
        layer, self.session = session.plots.layer, session
        self.why_not, weights = why_not_learned(layer), weights or starter_for(layer)
        self.mapping: Mapping | None = None
        self.learning: Learning | None = None
        if weights and not self.why_not:
            self.learning = Learning(self._snapshot, layer.path, weights)
            self.learning.start()

    @property
    def notice(self) -> str:
        """What to tell a user who begins to label."""
        if self.session.plots.job.has_model:
            return ""
        if not self.learning:
            return self.why_not
        card = replace(self.learning.network.file.card, about={})  # so that it names the starter
        return f"A model learns as you mark: {self.learning.model}. {describe_terms(card)}"

    @property
    def has_head(self) -> bool:
        return bool(self.learning and self.learning.taught)

    def close(self) -> None:
        self.stop_map()
        if self.learning:
            self.learning.close()

    def stop_map(self) -> None:
        if self.mapping:
            self.mapping.stop()

    def wake(self) -> None:
        if self.learning:
            self.learning.wake()

    def _snapshot(self) -> Snapshot:
        with self.session.opened() as file:
            plots = self.session.plots
            layer, waiting = plots.layer, () if plots.job.has_model else plots.waiting()
            coming = [plots.cell_of(number) for number in islice(waiting, COMING_PLOTS)]
            return Snapshot(layer, read_checked(plots, file), layer.point_size(file), coming)

    def proposals(self, plot: PlotMarks) -> list[Mark]:
        """Marks for the classes that nobody has looked for in a plot, and no model either."""
        plots, job = self.session.plots, plot.layer.job
        names = [
            name
            for name in job.classes
            if name not in job.thresholds and name not in plot.features.names
        ]
        if not (self.learning and names):
            return []
        try:
            found = self.learning.propose(plot.layer, plot.cell)
        except (UserError, OSError):  # the plot's picture says why it cannot be read
            return []
        is_new = np.isin(found.labels, list(map(job.classes.index, names)))
        for check in (check for check in plots.checks if check.scene is plot.scene):
            is_covered = np.array([check.covers(name) for name in job.classes])[found.labels]
            is_new &= ~(is_covered & holds(check.ground, found.boxes.centres))
        # An object that is marked already, as one of a class that was split, is not marked twice.
        gaps = np.abs(found.boxes.centres[:, None] - plot.features.centres)
        found = found[is_new & ~(gaps < found.boxes.sides[:, None] / 4).all(2).any(1)]
        boxes = Boxes(np.tile(found.boxes.centres, 2)) if job.geometry == "points" else found.boxes
        rows = zip(found.labels, boxes.corners, found.scores.astype(float).round(6), strict=True)
        return [Mark(None, job.classes[label], corners, score) for label, corners, score in rows]

    def begin_map(self) -> None:
        """With all that has been checked so far."""
        if not self.learning:
            raise UserError(self.why_not or "Nothing is learned from this layer.")
        self.learning.wait()
        with self.session.lock:
            if self.mapping and self.mapping.is_running:
                return
            if not self._can_map():
                raise UserError(self.learning.error or "Check more plots first.")
            self._refuse_unchecked_edits()
            self.learning.keeps_model = True
            self.learning.save()
            self.mapping = Mapping(self.session.plots.layer, self.learning.model)

    def finish_map(self) -> None:
        with self.session.lock:
            if not (self.learning and self.mapping and self.mapping.is_ready):
                return
            self._refuse_unchecked_edits()
            self.mapping.finish()
            if self.mapping.error:
                raise UserError(self.mapping.error)
            self.session.reopen()

    def _refuse_unchecked_edits(self) -> None:
        with self.session.opened() as file:
            plots = self.session.plots
            if edits := unchecked_edits(plots.layer, file, plots.checks):
                raise Unchecked(edits.cell, str(edits))

    def _can_map(self) -> bool:
        layer, taught = self.session.plots.layer, self.learning and self.learning.taught
        if not (self.learning and taught and taught.layer.job == layer.job):
            return False
        return (
            bool(self.learning.gain)
            if layer.job.has_model
            else bool(taught.objects.sum() >= FEWEST_TO_MAP)
        )

    def describe(self) -> dict[str, Any]:
        """`share` is of the ground that a running map has searched."""
        learning, mapping, has_model = self.learning, self.mapping, self.session.plots.job.has_model
        share = min(mapping.share, 1) if mapping and mapping.is_running else None
        warnings = [learning.error] if learning else []
        warnings += [mapping.error, *mapping.failures[:3]] if mapping else []
        can_map = share is None and self._can_map()
        return {
            "text": self._words()
            if share is None
            else "Mapping all the ground. You can go on meanwhile.",
            "warning": " ".join(filter(None, warnings)),
            "button": ("Map again" if has_model else "Map all the ground") if can_map else None,
            "share": share,
            "has_head": self.has_head,
            "is_ready": bool(mapping and mapping.is_ready),
            "is_busy": share is not None or bool(learning and learning.is_busy),
        }

    def _words(self) -> str:
        learning, job = self.learning, self.session.plots.job
        if not learning:
            return "" if job.has_model else self.why_not.replace("`", "")
        if job.has_model:
            if self._can_map() and (gain := learning.gain):
                return (
                    f"It has learned from your corrections. In plots that it did not learn from, "
                    f"it makes {counted(gain[1], 'error')} where this map has {gain[0]:,}. A new "
                    "map needs new random plots; those that you checked count as known ground."
                )
            is_ours = job.model.startswith(f"{learning.model.name} ")
            return (
                f"Mapped with {learning.model.name}. Random plots now give the total."
                if is_ours
                else ""
            )
        if not (taught := learning.taught):
            return (
                "Mark the objects in a plot or two, and the next plots will arrive marked. If they "
                "are rare, find some with Go anywhere."
            )
        objects, f1 = int(taught.objects.sum()), taught.f1
        text = f"Learned {counted(objects, 'object')}. New plots arrive marked: correct them."
        text += "" if f1 is None else f" F1 is {f1:.2f} in plots that it did not learn from."
        return text + (
            f" About {ENOUGH_TO_MAP} make a useful map." if objects < ENOUGH_TO_MAP else ""
        )
