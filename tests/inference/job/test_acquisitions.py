"""An acquisition is searched once, in the form that suits the model, and visits are the user's."""

from dataclasses import replace

import numpy as np
import pytest
import rasterio
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from rasterio.transform import Affine

from mmrs import UserError, predict_files
from mmrs.imagery import Imagery, Stretch
from mmrs.imagery.bands import Bands
from mmrs.inference import Detector

GRID = Affine(0.5, 0, 500_000, 0, -0.5, 5_700_000)
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.fixture
def detector_of(make_detector):
    def make(imagery, **options):
        backend = make_detector().backend
        return Detector(type(backend)(replace(backend.card, imagery=imagery)), **options)

    return make


@pytest.fixture
def bundle(write_scene, pixels, tmp_path):
    def write(maker, is_placed=True, shift=0):
        paths = {}
        for kind, step, bands in (("MS", 4, [0, 1, 2, 0]), ("P", 1, [0])):
            grid = GRID @ Affine.translation(shift * (step > 1), 0) @ Affine.scale(step)
            place = ("EPSG:32631", grid) if is_placed else (None, None)
            values = pixels[::step, ::step, bands].astype(np.uint16) * 8
            tile = write_scene(f"{kind}/IMG_R1C1.TIF", *place, values)
            if maker == "Airbus":
                paths[kind] = tile.with_name(f"DIM_PHR1A_{kind}_1.XML")
                text = f'<DATA_FILE_PATH href="{tile.name}"/><NBANDS>{len(bands)}</NBANDS>'
                paths[kind].write_text(text + "<SOURCE_ID>DS_PHR1A_20240615</SOURCE_ID>")
            else:
                paths[kind] = tile.with_name(f"24JUN15101500-{kind[0]}2AS-012345678010_01_P001.TIL")
                paths[kind].write_text(f'filename = "{tile.name}";')
                groups = (f"BEGIN_GROUP = BAND_{code}\n" for code in ("BGRN" if step > 1 else "P"))
                paths[kind].with_suffix(".IMD").write_text("".join(groups))
        return paths

    return write


INFRARED = Bands((1, 2, 3), ("nir", "red", "green"), 4)


@pytest.mark.parametrize("maker", ["Airbus", "Maxar"])
@pytest.mark.parametrize(
    ("imagery", "is_placed", "kind"),
    [
        (Imagery(gsd=0.2, coarsest_gsd=0.5), True, "P"),
        (Imagery(gsd=0.2, coarsest_gsd=0.5), False, "P"),
        (Imagery(), True, "P"),
        (Imagery(gsd=2.0), True, "MS"),
        (Imagery(INFRARED, gsd=1.0), True, "MS"),
    ],
)
@pytest.mark.slow
def test_a_bundle_is_one_scene(detector_of, bundle, tmp_path, maker, imagery, is_placed, kind):
    paths, out = bundle(maker, is_placed), tmp_path / "out/o.csv"
    for inputs in (tmp_path, [tmp_path / "MS", tmp_path / "P"], list(paths.values())):
        report = predict_files(detector_of(imagery), inputs, out, preview=False)
        assert (report.images, report.failures) == ([str(paths[kind])], {})
        assert report.counts["car"] == 3
        assert str(paths["P" if kind == "MS" else "MS"]) in report.input_notes[-1]


def test_a_form_of_other_ground_is_read_too(make_detector, bundle, tmp_path):
    bundle("Airbus", shift=5000)
    assert predict_files(make_detector(), tmp_path, tmp_path / "out/o.csv").counts["car"] == 6


def test_an_unknown_offset_stops_only_a_model_that_needs_it(
    detector_of, write_scene, pixels, tmp_path
):
    for code in ("B02", "B03", "B04"):
        write_scene(f"in/{code}.tif", values=pixels[..., :1].astype(np.uint16) * 8 + 1000)
    job = tmp_path / "in", tmp_path / "o.csv"
    learned = Imagery(stretch=Stretch((0,), (2000,), encoding=((1e-4, 0),)))
    with pytest.raises(UserError, match=r"1,000 added is unknown.*MTD_MSIL"):
        predict_files(detector_of(learned), *job)
    assert predict_files(detector_of(learned, range=(1000, 3000)), *job).counts["car"] == 3
    assert predict_files(detector_of(Imagery()), *job).counts["car"] == 3
    (tmp_path / "in/metadata.xml").write_text("<TILE_ID>S2A_OPER_T31UES_N05.09</TILE_ID>")
    assert predict_files(detector_of(learned), *job).counts["car"] == 3


def test_each_folder_that_is_counted_apart_is_a_visit(make_detector, write_scene, tmp_path):
    for name, x in (("2016/a", 0), ("2020/a", 0), ("2020/far", 5000), ("2020/next", 400)):
        write_scene(f"{name}.tif", transform=GRID @ Affine.translation(x, 0))
    folders = [tmp_path / "2016", tmp_path / "2020"]
    report = predict_files(make_detector(), folders, tmp_path / "o.csv", same_ground="apart")
    assert report.counts is None
    visits = [(each.visit, each.scene.split("/")[-2]) for each in report.tallies]
    assert visits == [(1, "2016"), (2, "2020"), (2, "2020"), (2, "2020")]


def test_a_series_within_a_named_folder_is_still_not_added_up(make_detector, write_scene, tmp_path):
    for name, year in (("north/a", 2016), ("north/b", 2020), ("south/a", 2016)):
        grid = GRID @ Affine.translation(0, 5000 * name.startswith("south"))
        write_scene(f"{name}.tif", transform=grid, tags={"DATE": f"{year}-06-01"})
    folders = [tmp_path / "north", tmp_path / "south"]
    report = predict_files(make_detector(), folders, tmp_path / "o.csv", same_ground="apart")
    assert [(each.visit, each.counts[0]) for each in report.tallies] == [(1, 3), (2, 3), (3, 3)]


def sensor_model(kind, east, height, width):
    """Of a scene on the equator, 0.002 degrees by 0.01, whose top is to the north-east."""
    across, down = np.array([[1, -1], [-5, -5]]) * 0.001 / 2**0.5
    if kind == "control points":
        points = [
            GroundControlPoint(
                (y + 1) * height / 2, (x + 1) * width / 2, *(x * across + y * down + [30 + east, 0])
            )
            for x in (-1, 1)
            for y in (-1, 1)
        ]
        return {"gcps": points, "crs": "EPSG:4326"}
    sample, line = ([0, *(own / (own @ own)), *[0] * 17] for own in (across, down))
    one, halves = [1] + [0] * 19, (height / 2, width / 2)
    return {
        "rpcs": RPC(
            0,
            100,
            0,
            1,
            one,
            line,
            halves[0],
            halves[0],
            30 + east,
            1,
            one,
            sample,
            *[halves[1]] * 2,
        )
    }


@pytest.mark.parametrize("kind", ["control points", "RPCs", "a product"])
@pytest.mark.parametrize(("east", "has_total"), [(0, False), (0.002, False), (0.0035, True)])
def test_a_stereo_pair_that_is_on_no_map_is_not_added_up(
    make_detector, tmp_path, kind, east, has_total
):
    for view in range(2):
        (folder := tmp_path / "in" / str(view)).mkdir(parents=True)
        model = sensor_model(kind, view * east, 500, 100)
        with rasterio.open(
            folder / "IMG.TIF", "w", "GTiff", 100, 500, 3, dtype="uint8", **model
        ) as f:
            f.write(np.full((3, 500, 100), 9, np.uint8))
        if kind == "a product":
            text = f'<DATA_FILE_PATH href="IMG.TIF"/><SOURCE_ID>DS_PHR1A_{view}</SOURCE_ID>'
            (folder / "DIM_PHR1A.XML").write_text(text)
    report = predict_files(make_detector(), tmp_path / "in", tmp_path / "o.csv", preview=False)
    assert len(report.images) == 2 and (report.counts is not None) == has_total
