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
from typing import Any

import numpy as np
import shapely

from mmrs.errors import UserError
from mmrs.geometry.ground import holds
from mmrs.imagery.description import pixel_size
from mmrs.layer.geopackage import transaction
from mmrs.layer.scenes import SearchedScene
from mmrs.review.choosing import check_by_choice, chosen_plots, number_of
from mmrs.review.classes import add_class, added_classes, remove_class
from mmrs.review.counting import Counts
from mmrs.review.editing import (
    Conflict,
    EarlierRow,
    PlotMarks,
    on_page,
    page_scale,
    rings_on_page,
)
from mmrs.review.overviews import ScenePictures
from mmrs.review.plots import Plots
from mmrs.review.sizes import UsualSizes
from mmrs.review.wording import describe_total, shown_parts

_PLOTS_AHEAD = 2  # whose pictures the page fetches beforehand
_MOST_READ, _MOST_DOTS = 2_000, 10_000  # objects around a plot


class Session:
    """Any thread may call it. The page knows a plot by its cell, and a scene by its index."""

    def __init__(self, path: str | Path, seed: int | None = None) -> None:
        self.path, self.lock = Path(path), threading.RLock()
        self._earlier: dict[int, dict[str, EarlierRow]] = defaultdict(dict)
        self._open(seed)
        self.pictures = ScenePictures(self.plots.layer)

    def _open(self, seed: int | None = None) -> None:
        plots = Plots(self.path)
        plots.begin(seed)
        self.plots, self.counts, self._sizes = plots, Counts(plots), UsualSizes(plots.layer)

    def reopen(self) -> None:
        """Go on with the layer as it now is, once a new prediction has taken its place."""
        with self.lock:
            self._open()
            self._earlier.clear()
            self.pictures.close()
            self.pictures = ScenePictures(self.plots.layer)

    def close(self) -> None:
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

    def step(self, cell: int | None = None) -> dict[str, Any]:
        """What the page shows next: this cell's plot, or else the next one to check."""
        with self.opened() as file:
            listed = self._listed(file)
            # A chosen plot that a new class has opened again comes before the random ones.
            ahead = [plot["cell"] for plot in listed if not (plot["checked"] or plot["number"])]
            ahead += map(self.plots.cell_of, islice(self.plots.waiting(), _PLOTS_AHEAD + 1))
            cell = next(iter(ahead), None) if cell is None else cell
            return {
                "layer": self._describe_layer(),
                "plot": None if cell is None else self._describe_plot(file, cell),
                "list": listed,
                "ahead": [self._place(each) for each in ahead if each != cell][:_PLOTS_AHEAD],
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
            "model": job.model,
            "scenes": len(self.plots.scenes),
        }

    def _describe_plot(self, file: sqlite3.Connection, cell: int) -> dict[str, Any]:
        """The one place that says what a plot arrives with.

        The page saves every mark that is kept, so a new one enters the layer at the first save.
        """
        number, marks = self._random_number(cell), self._marks(file, cell)
        return self._place(cell) | {
            "number": number,
            "checked": self._is_checked(cell),
            "version": marks.version,
            "outline": rings_on_page(marks.scene, marks.ground),
            "marks": marks.describe(),
            "sizes": self._sizes.of(file, marks.scene),
        }

    def _place(self, cell: int) -> dict[str, Any]:
        scene = self.plots.layer.scene_of(cell)
        box = on_page(scene, np.reshape(scene.boxes_of(cell).bounds, (2, 2)))
        return {"cell": cell, "box": [*box[0], *box[1]], "scene": self._describe_scene(scene)}

    def _describe_scene(self, scene: SearchedScene) -> dict[str, Any]:
        metres = pixel_size(scene.place)
        return {
            "index": self.plots.scenes.index(scene),
            "source": scene.info.source,
            "size": on_page(scene, scene.info.size),
            "object": scene.info.object[0],
            "metres": metres and metres[0],
        }

    def _marks(self, file: sqlite3.Connection, cell: int) -> PlotMarks:
        return PlotMarks(self.plots.layer, file, cell, self._earlier[cell])

    def _random_number(self, cell: int) -> int | None:
        """None for a plot that has not been drawn yet, since to go there is a choice."""
        number = number_of(self.plots.layer, cell)
        return number if number in self._drawn() else None

    def _drawn(self) -> set[int]:
        """The random plots that the layer holds, and the next one."""
        held = {number for number, rows in self.plots.drawn.items() if rows}
        return held.union(islice(self.plots.waiting(), 1))

    def _is_checked(self, cell: int) -> bool:
        checked, known = self.plots.coverage()
        scene = self.plots.layer.scene_of(cell)
        return number_of(self.plots.layer, cell) in checked or (
            scene in known and scene.ground_of(cell).difference(known[scene]).area < 1
        )

    def _listed(self, file: sqlite3.Connection) -> list[dict[str, Any]]:
        plots = self.plots
        whole = {check.row for check in plots.checks if check.classes is None}
        listed = [(cell, None, [row]) for cell, row in chosen_plots(plots.layer, file).items()]
        drawn = [(plots.cell_of(n), n, plots.drawn.get(n, [])) for n in sorted(self._drawn())]
        return [
            {"cell": cell, "number": number}
            | {"checked": not whole.isdisjoint(rows) or self._is_checked(cell)}
            for cell, number, rows in [*listed, *drawn]
        ]

    def save(self, cell: int, version: str, marks: Any, checks_it: bool) -> dict[str, Any]:
        """Make the plot hold these marks. One that is checked stays so."""
        with self.lock:
            with self.opened(writes=True) as file:
                plots, number = self.plots, self._random_number(cell)
                plot = self._marks(file, cell)
                if version != plot.version:
                    raise Conflict(
                        "This plot was changed in another tab or program, and is shown afresh."
                    )
                before = set(plot.features.rows)
                ids = plot.save(marks)
                self._sizes.forget({row.name for row in before ^ set(plot.features.rows)})
                is_newly_checked = checks_it and not self._is_checked(cell)
                if number:
                    plots.held.pop(number, None)
                    plots.mark(file, number, checks_it or self._is_checked(cell))
                elif is_newly_checked:
                    check_by_choice(plots.layer, file, cell)
            if is_newly_checked and not number:
                plots.forget()
        return {"version": plot.version, "ids": ids}

    def add_class(self, name: str, split_from: str | None) -> None:
        with self.lock:
            with self.opened(writes=True) as file:
                add_class(self.plots.layer, file, name, split_from)
            self._open()

    def remove_class(self, name: str) -> None:
        with self.lock:
            with self.opened(writes=True) as file:
                remove_class(self.plots.layer, file, name)
            self._open()

    def scene_names(self) -> list[str]:
        return [scene.info.source for scene in self.plots.scenes]

    def scene_map(self, index: int) -> dict[str, Any]:
        """A scene's grid, its searched ground and the part of that which is checked."""
        with self.opened():
            scene, checks = self._scene(index), self.plots.checks
            grounds = [c.ground for c in checks if c.scene is scene and c.classes is None]
        return self._describe_scene(scene) | {
            "edges": [
                (edges * scale).tolist()
                for edges, scale in zip(scene.edges, page_scale(scene), strict=True)
            ],
            "first_cell": scene.first_cell,
            "searched": rings_on_page(scene, scene.ground.simplify(0.5)),
            "checked": rings_on_page(scene, shapely.union_all(grounds)),
        }

    def centres(self, index: int, box: np.ndarray) -> list:
        """Of the objects in a box of the page. From afar, they are a sample of the detections."""
        with self.opened() as file:
            scene = self._scene(index)
            ground = shapely.box(*self._in_pixels(scene, box))
            centres = scene.detections.boxes.centres
            centres = centres[holds(ground, centres)]
            if len(centres) <= _MOST_READ:
                centres = self.plots.layer.features_on(file, scene, ground, is_strict=False).centres
        return on_page(scene, centres[:: 1 + len(centres) // _MOST_DOTS])

    def picture(self, index: int, box: np.ndarray, most: int) -> tuple[np.ndarray, list, float]:
        """As `ScenePictures.read`, with boxes in the page's units. It never waits for a save."""
        scene = self._scene(index)
        pixels, shown, share_done = self.pictures.read(index, self._in_pixels(scene, box), most)
        return pixels, np.ravel(on_page(scene, shown.reshape(2, 2))).tolist(), share_done

    def _scene(self, index: int) -> SearchedScene:
        if index >= len(self.plots.scenes):
            raise UserError(f"There is no image {index}.")
        return self.plots.scenes[index]

    @staticmethod
    def _in_pixels(scene: SearchedScene, box: np.ndarray) -> np.ndarray:
        """The whole pixels of the scene under a box of the page, and at least one."""
        low, high = box.reshape(2, 2) / page_scale(scene)
        low = np.floor(low).clip(0, np.subtract(scene.info.size, 1))
        return np.concatenate([low, np.ceil(high).clip(low + 1, scene.info.size)]).astype(int)

    def estimate(self, precision: float) -> dict[str, Any]:
        with self.lock:
            self._follow_layer()
            now = self.counts.read(precision, by_area=False)
        rows = []
        for part in shown_parts(now):
            for name, row in part["classes"].items():
                title = f"{name}, visit {part['visit']}" if now["table"] else name
                rows.append({"title": title, "text": describe_total(row, now), **row})
        return {"rows": rows, "checked": now["plots"]["random"], "remarks": now["remarks"]}
