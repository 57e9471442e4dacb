"""What counting by 10,000 areas adds to `mmrs count`, on a generated layer of a million detections.

Usage: count_areas.py FOLDER [DETECTIONS]

Times are CPU seconds. The peer is GeoPandas reading the same layer and joining it to the parcels.
"""

import sys
import time
from pathlib import Path

import geopandas
import numpy as np
import shapely
from rasterio import CRS, Affine

import mmrs
from mmrs.geometry import Boxes, Georeference, Objects
from mmrs.inference.outputs.writers import write_parts
from mmrs.inference.prediction import Prediction
from mmrs.layer.schema import FORMAT_VERSION, Job, SceneInfo
from mmrs.layer.writing import SearchWriter
from mmrs.review.plots import Plots

SIDE, GRID, UTM = 40_000, Affine(0.25, 0, 500_000, 0, -0.25, 5_700_000), CRS.from_epsg(32631)


def write_layer(path, count, rng):
    centres = rng.uniform(400, SIDE - 400, (count // 50, 2)).repeat(50, 0)
    centres += rng.uniform(-300, 300, centres.shape)
    boxes = Boxes(np.hstack([centres - 8, centres + 8]))
    found = Objects.of(boxes, 0, rng.uniform(0.4, 1, len(boxes)))
    job = Job(
        ["car"], "upright", "generated", "", "", {"car": 0.4}, [""], None, None, FORMAT_VERSION
    )
    info = SceneInfo("city.tif", [SIDE] * 2, list(GRID[:6]), UTM.to_wkt(), "", [16, 16], [])
    record, place = SearchWriter(path, job), Georeference(SIDE, SIDE, GRID, UTM)
    record.add_objects(0, found)
    record.add_scene(0, None, info, {"": shapely.box(0, 0, SIDE, SIDE)})
    write_parts(
        [Prediction(found, ("car",), "city.tif", place)], [place], path, True, record=record
    )


def write_parcels(path, rng):
    town = shapely.box(500_000, 5_690_000, 510_000, 5_700_000)
    points = shapely.multipoints(rng.uniform(town.bounds[:2], town.bounds[2:], (10_000, 2)))
    shapes = shapely.intersection(shapely.get_parts(shapely.voronoi_polygons(points)), town)
    geopandas.GeoDataFrame(geometry=shapes, crs=32631).to_crs(4326).to_file(path)


def review(layer, count):
    """Pass each plot and screen as it is."""
    (plots := Plots(layer)).begin()
    with plots.opened(writes=True) as file:
        while len(plots.sample().single) < count:
            if (step := next(plots.steps(file))).plot:
                plots.mark(file, step.plot, True)
            else:
                plots.see_screen(file, step.screen, [])


def join(layer, parcels):
    found = geopandas.read_file(layer, layer="detections")
    areas = geopandas.read_file(parcels).to_crs(found.crs)
    return found.set_geometry(found.centroid).sjoin(areas).groupby("index_right").size()


def timed(name, work, *args, **options):
    start = time.process_time()
    work(*args, **options)
    print(f"{name:40}{time.process_time() - start:6.1f} s", flush=True)


def main():
    folder, rng = Path(sys.argv[1]), np.random.default_rng(0)
    layer, parcels, out = (folder / f"{name}.gpkg" for name in ("cars", "parcels", "counts"))
    folder.mkdir()
    write_layer(layer, int(sys.argv[2]) if sys.argv[2:] else 1_000_000, rng)
    write_parcels(parcels, rng)
    timed("GeoPandas", join, layer, parcels)
    for state in ("new", "reviewed"):
        if state == "reviewed":
            review(layer, 60)
        timed(f"{state}: count", mmrs.count, layer)
        timed(f"{state}: count --aoi --out", mmrs.count, layer, aoi=parcels, out=out)
        timed(f"{state}: count --grid 100 --out", mmrs.count, layer, grid=100, out=out)


if __name__ == "__main__":
    main()
