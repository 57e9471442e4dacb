"""A generated town, a stand-in model that errs on it, and reviewers who make no mistake."""

import json
from dataclasses import dataclass
from pathlib import Path

import cv2
import geopandas
import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from rasterio.transform import Affine

from mmrs.geometry import Boxes, RotatedBoxes
from mmrs.inference import Detector, predict_files
from mmrs.inference.backends.base import Backend
from mmrs.models.card import ModelCard
from mmrs.review.server import application
from mmrs.review.session import Session

GRID = Affine(0.5, 0, 500_000, 0, -0.5, 5_700_000)
SIDE, SIZE = 8, (720, 560)  # so 9 by 7 plots
FOUND, MISSED, FALSE = (250, 250, 250), (130, 130, 130), (250, 40, 40)


class PatchFinder(Backend):
    """Sure of bright patches, red ones too, and faintly aware of grey ones."""

    takes_any_size = True

    def decode(self, images, score_thr):
        for image in images:
            stats = cv2.connectedComponentsWithStats(np.uint8(image[..., 0] > 120))[2][1:]
            boxes = Boxes.from_xywh(stats[:, :4])
            x, y = boxes.centres.astype(int).T
            scores = np.zeros((len(boxes), len(self.card.classes)), np.float32)
            scores[:, 0] = np.where(image[y, x, 0] > 160, 0.9, 0.1) + image[y, x, 2] / 1e4
            yield (
                RotatedBoxes.of_corners(boxes.corners) if self.card.boxes == "rotated" else boxes,
                scores,
            )


@dataclass
class Town:
    folder: Path
    pixels: np.ndarray
    centres: np.ndarray
    kinds: np.ndarray

    def __post_init__(self):
        self.cars = self.centres[self.kinds != 2]
        self.detected = int((self.kinds != 1).sum())

    def write(self, name="town.tif", left=0, right=None, **tags):
        values, path = self.pixels[:, left:right], self.folder / name
        path.parent.mkdir(exist_ok=True)
        if path.suffix == ".png":
            cv2.imwrite(str(path), values[..., ::-1])
            return path
        shape = {"width": values.shape[1], "height": len(values), "count": 3, "dtype": "uint8"}
        grid = GRID @ Affine.translation(left, 0)
        with rasterio.open(path, "w", crs="EPSG:32631", transform=grid, **shape) as file:
            file.update_tags(**tags)
            file.write(values.transpose(2, 0, 1))
        return path

    def predict(self, *scenes, out="cars.gpkg", classes=("car", "bus"), card=None, **options):
        nms = {"iou_threshold": 0.65}
        test_cfg = {"score_thr": 0.001, "nms_pre": 1000, "max_per_img": 1000, "nms": nms}
        own = ModelCard(
            classes, 256, "crop", {"test_cfg": test_cfg}, object_side=SIDE, **card or {}
        )
        backend = PatchFinder(own)
        backend.name, backend.trained_on = "patches", options.pop("trained_on", ())
        overwrite = options.pop("overwrite", False)
        detector = Detector(backend, **{"score_thr": 0.3, **options})
        scenes = scenes or [self.write()]
        return predict_files(detector, scenes, self.folder / out, False, overwrite=overwrite).out

    def on_map(self, shape):
        return shapely.transform(shape, lambda xy: np.column_stack(GRID @ tuple(xy.T)))

    def write_areas(self, **areas):
        frame = {"name": list(areas), "geometry": self.on_map(list(areas.values()))}
        geopandas.GeoDataFrame(frame, crs=32631).to_file(self.folder / "areas.gpkg")
        return self.folder / "areas.gpkg"

    def correct_in_gis(self, layer, ground):
        """Through GDAL, which writes the whole layer again."""
        found = geopandas.read_file(layer, layer="detections")
        cars = shapely.points(self.cars)
        cars = self.on_map(shapely.buffer(cars, SIDE / 2, cap_style="square"))
        is_drawn = shapely.contains(ground, shapely.centroid(cars))
        drawn = geopandas.GeoDataFrame({"geometry": cars[is_drawn]}, crs=found.crs)
        kept = found[~found.centroid.within(ground)]
        geopandas.pd.concat([kept, drawn.assign(**{"class": "car"})]).to_file(
            layer, layer="detections"
        )

    def tick_in_gis(self, layer, numbers):
        plots = geopandas.read_file(layer, layer="plots")
        is_ticked = plots.number.isin(numbers)
        self.correct_in_gis(layer, plots[is_ticked].union_all())
        pyogrio.write_dataframe(plots.assign(checked=plots.checked | is_ticked), layer, "plots")

    def check_on_page(self, layer, count, lefts=None):
        """As the page does, but with no screens. `lefts` are where the scenes begin in the town."""
        (app := application(session := Session(layer), "token")).testing = True
        page = app.test_client()
        for _ in range(count):
            with session.opened():
                if not (number := next(session.plots.waiting(), None)):
                    break
            plot = page.get(f"/token/plots/{session.plots.cell_of(number)}").json["plot"]
            ground = session.plots.layer.scene_of(plot["cell"]).ground_of(plot["cell"])
            cars = self.cars - [(lefts or {}).get(Path(plot["scene"]["source"]).name, 0), 0]
            cars = cars[shapely.contains_xy(ground, *cars.T)]
            reach = 0 if session.plots.job.geometry == "points" else SIDE / 2
            marks = [
                {"id": None, "corners": corners, "name": "car", "score": None}
                for corners in Boxes(np.hstack([cars - reach, cars + reach])).corners.tolist()
            ]
            sent = {"version": plot["version"], "marks": marks, "checked": True}
            answer = page.post(
                f"/token/plots/{plot['cell']}", json=sent, headers={"Origin": "http://localhost"}
            )
            assert answer.status_code == 200, json.dumps(answer.json)
        return page


@pytest.fixture
def town(tmp_path):
    """Denser to the east. No centre is on a plot's edge, though some cars lie across one."""
    rng = np.random.default_rng(0)
    pixels = rng.integers(20, 70, (*SIZE[::-1], 3), dtype=np.uint8)
    spots = np.mgrid[11 : SIZE[0] - 8 : 14, 11 : SIZE[1] - 8 : 14].reshape(2, -1).T
    centres = spots[rng.random(len(spots)) < 0.5 * spots[:, 0] / SIZE[0]]
    kinds = rng.choice(3, len(centres), p=[0.55, 0.35, 0.1])
    for (x, y), kind in zip(centres, kinds, strict=True):
        pixels[y - 4 : y + 4, x - 4 : x + 4] = (FOUND, MISSED, FALSE)[kind]
    return Town(tmp_path, pixels, centres, kinds)
