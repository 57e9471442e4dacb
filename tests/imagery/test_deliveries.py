"""Generated deliveries in their makers' layouts. Each is one scene, in prediction and training."""

import cProfile
import json
import pstats
import zipfile

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from hypothesis import given
from hypothesis import settings as tries
from hypothesis import strategies as st
from PIL import Image
from rasterio import Affine

from mmrs import UserError, read_dataset
from mmrs.imagery import open_scene
from mmrs.imagery.bands import Bands
from mmrs.imagery.deliveries.finding import find_scenes
from mmrs.inference.inputs import find_images

VALUES = np.random.default_rng(0).integers(1, 4000, (6, 64, 96), np.uint16)
SAFE = "S2B_MSIL2A_20240615T104619_N0510_R051_T31UES_20240615T130000.SAFE"
LANDSAT = "LC09_L2SP_199024_20240615_20240616_02_T1"
ITEM, CATALOGUE = "20240615_104619_12_24ab", "103001005D31F500"


def raster(path, values, x=0, step=1, **profile):
    path.parent.mkdir(parents=True, exist_ok=True)
    values = values.reshape(-1, *values.shape[-2:])
    profile = dict(crs="EPSG:32631", transform=Affine(step, 0, 5e5 + x, 0, -step, 57e5)) | profile
    shape = dict(zip(("count", "height", "width"), values.shape, strict=True))
    with rasterio.open(path, "w", "GTiff", dtype=values.dtype, **shape, **profile) as file:
        file.write(values)
    return path


def footprint(path, **properties):
    ring = [[3, 51], [4, 51], [4, 52], [3, 52], [3, 51]]
    geometry = {"type": "Polygon", "coordinates": [ring]}
    path.write_text(json.dumps({"type": "Feature", "geometry": geometry, "properties": properties}))


def sentinel(root):
    folder = root / SAFE / "GRANULE/L2A/IMG_DATA"
    for index, code in enumerate(("B04", "B03", "B02")):
        raster(folder / f"R10m/T31UES_20240615T104619_{code}_10m.jp2", VALUES[index])
        raster(folder / f"R20m/T31UES_20240615T104619_{code}_20m.jp2", VALUES[3, :32, :48], step=2)
    raster(folder / "R20m/T31UES_20240615T104619_B11_20m.jp2", VALUES[4, :32, :48], step=2)
    raster(folder / "R20m/T31UES_20240615T104619_SCL_20m.jp2", VALUES[5])
    raster(folder / "../QI_DATA/MSK_CLDPRB_20m.jp2", VALUES[5])
    return root / SAFE, (1e-4, -0.1)


def landsat(root):
    for index, code in enumerate(("SR_B4", "SR_B3", "SR_B2", "SR_B5", "QA_PIXEL", "ST_B10")):
        raster(root / f"{LANDSAT}_{code}.TIF", VALUES[index])
    (root / f"{LANDSAT}_MTL.txt").write_text('SCENE_CENTER_TIME = "10:46:19.1234560Z"')
    return root / LANDSAT, (2.75e-5, -0.2)


def planet(root):
    image = raster(root / f"{ITEM}_3B_AnalyticMS_SR_clip.tif", VALUES[[2, 1, 0, 3]])
    with rasterio.open(image, "r+") as file:
        file.descriptions = "blue", "green", "red", "nir"
    for other in ("udm2_clip", "Visual_clip"):
        raster(root / f"{ITEM}_3B_{other}.tif", VALUES[3:])
    footprint(root / f"{ITEM}_metadata.json", item_type="PSScene", acquired="2024-06-15T10:46:19Z")
    return image, (1e-4, 0)


def maxar(root):
    for column, x in enumerate((0, 64), 1):
        raster(root / f"M2AS_R1C{column}-01.TIF", VALUES[[2, 1, 0, 3], :, x : x + 64], x)
    (root / "M2AS-01.TIL").write_text(
        'filename = "M2AS_R1C1-01.TIF";\nfilename = "M2AS_R1C2-01.TIF";'
    )
    groups = "".join(f"BEGIN_GROUP = BAND_{code}\n" for code in "BGRN")
    (root / "M2AS-01.IMD").write_text(groups + "firstLineTime = 2024-06-15T10:46:19.5Z;")
    Image.new("RGB", (9, 9)).save(root / "M2AS-01-BROWSE.JPG")
    (root / "01_ORDER_SHAPE.shp").write_text("not read")
    return root / "M2AS-01.TIL", (1, 0)


def ard(root):
    for kind in ("pan", "clouds", "ms-saturation"):
        raster(root / f"{CATALOGUE}-{kind}.tif", VALUES[5])
    (root / f"{CATALOGUE}-cloud-mask.gpkg").write_text("not read")
    footprint(root / f"{CATALOGUE}.json", datetime="2024-06-15 10:46:19Z")
    return raster(root / f"{CATALOGUE}-visual.tif", VALUES[:3]), (1, 0)


def pleiades(root):
    files = ""
    for kind, bands in (("RGB", VALUES[:3]), ("NED", VALUES[3:])):
        for column, x in enumerate((0, 64), 1):
            tile = raster(
                root / f"IMG_01/IMG_PNEO3_{kind}_R1C{column}.TIF", bands[..., x : x + 64], x
            )
            files += f'<DATA_FILE_PATH href="{tile.name}"/>'
    when = "<IMAGING_DATE>2024-06-15</IMAGING_DATE><IMAGING_TIME>10:46:19.5Z</IMAGING_TIME>"
    (path := root / "IMG_01/DIM_PNEO3.XML").write_text(
        f"<Dimap_Document>{files}{when}</Dimap_Document>"
    )
    Image.new("RGB", (9, 9)).save(root / "IMG_01/PREVIEW_PNEO3.JPG")
    return path, (1, 0)


PRODUCTS = [sentinel, landsat, planet, maxar, ard, pleiades]


@pytest.mark.parametrize("deliver", PRODUCTS)
def test_a_product_is_one_scene_with_its_colours_date_and_scale(tmp_path, deliver):
    path, encoding = deliver(tmp_path)
    assert find_images([tmp_path], (said := []).append) == find_images([path], print) == [path]
    assert "Set aside" in said[-1]
    with open_scene(path) as scene:
        assert np.array_equal(scene.read_values((0, 0, 96, 64))[0], VALUES[:3].transpose(1, 2, 0))
        assert (str(scene.acquired_at), scene.encoding) == ("2024-06-15 10:46", (encoding,))
        assert scene.georeference.transform == Affine(1, 0, 5e5, 0, -1, 57e5)

    crs = {"type": "name", "properties": {"name": "EPSG:32631"}}
    boxes = [[10, 10, 20, 30], [70, 40, 90, 50]]
    rings = [
        [[5e5 + box[a], 57e5 - box[b]] for a, b in ((0, 1), (2, 1), (2, 3), (0, 3), (0, 1))]
        for box in boxes
    ]
    features = [{"geometry": {"type": "Polygon", "coordinates": [ring]}} for ring in rings]
    (tmp_path / "ships.geojson").write_text(json.dumps({"crs": crs, "features": features}))
    data = read_dataset(tmp_path, reviewed="all")
    (train,), (val,) = data.records("train"), data.records("val")
    assert (train.cut_from.path, train.cut_from.boxes.tolist()) == (path, boxes)
    with open_scene(val.path) as strip:
        assert strip.encoding == (encoding,) and data.fingerprint() and data.classes == ("ships",)


def test_bands_are_found_by_code_or_colour_and_never_by_another_satellites_number(tmp_path):
    first, second = sentinel(tmp_path / "a")[0], landsat(tmp_path / "b")[0]
    with open_scene(first, ["B4", "swir16"]) as scene:
        assert [scene.band_names[n - 1] for n in scene.bands] == ["b04/red", "b11/swir16"]
        assert scene.read_values((0, 0, 96, 64))[0][..., 1].mean() == pytest.approx(2000, rel=0.05)
    with open_scene(second, Bands((1, 2), ("b08/nir", "b04"), 4)) as scene:
        assert np.array_equal(
            scene.read_values((0, 0, 96, 64))[0], VALUES[[3, 0]].transpose(1, 2, 0)
        )
    with pytest.raises(UserError, match="b05/rededge1"):
        open_scene(second, Bands((1,), ("b05/rededge1",), 13))


def test_a_tile_list_cannot_lead_out_of_its_folder(tmp_path):
    raster(tmp_path / "outside.tif", VALUES[:3])
    (tmp_path / "a").mkdir()
    (path := tmp_path / "a/a.TIL").write_text('filename = "../outside.tif";')
    with pytest.raises(UserError, match=r"a.outside\.tif: cannot open"):
        open_scene(path)


@pytest.mark.parametrize("deliver", [maxar, pleiades, planet, landsat])
@pytest.mark.slow
def test_damaged_metadata_gives_a_scene_or_a_message(tmp_path_factory, deliver):
    deliver(root := tmp_path_factory.mktemp("fuzzed"))
    files = sorted(file for file in root.rglob("*") if file.is_file())
    texts = {
        f: f.read_bytes() for f in files if f.suffix in (".TIL", ".IMD", ".XML", ".json", ".txt")
    }

    @tries(max_examples=25)
    @given(
        st.sampled_from(sorted(texts)),
        st.integers(0, 300),
        st.integers(0, 9),
        st.binary(max_size=9),
    )
    def check(file, start, lost, noise):
        file.write_bytes(texts[file][:start] + noise + texts[file][start + lost :])
        (file.parent / "touched").mkdir()
        (file.parent / "touched").rmdir()
        for path in find_scenes(files).scenes:
            try:
                with open_scene(path) as scene:
                    assert scene.read_values((0, 0, 1, 1))[0].size
                    assert scene.acquired_at is None or scene.acquired_at.time.year > 0
            except UserError as error:
                assert str(root) in str(error)

    check()


def sentinel_bands(folder, name="{}.tif", **options):
    for index, code in enumerate(("B04", "B03", "B02")):
        raster(folder / name.format(code), VALUES[index], **options)


ESA_2020, ESA_2023 = "T31UES_20200615T104619_{}_10m.tif", "T31UES_20230615T104619_{}_10m.tif"
STATED = '<a><BOA_ADD_OFFSET band_id="3">-1000</BOA_ADD_OFFSET></a>'
STATED += STATED.replace('"3"', '"2"') + STATED.replace('"3"', '"1"')
ITEM_TEXT = '{"id": "S2A_31UES", "properties": {"s2:processing_baseline": "05.09"%s}}'


@pytest.mark.parametrize(
    ("bands", "metadata", "offset"),
    [
        ("GRANULE/L2A/IMG_DATA/R10m/" + ESA_2020, {"MTD_MSIL2A.xml": STATED}, -0.1),
        (ESA_2023, {}, -0.1),
        (ESA_2020, {}, None),  # it may have been processed again since
        ("{}.tif", {}, None),
        ("R10m/{}.jp2", {"tileInfo.json": '{"productName": "S2A_MSIL2A_N0400_R064"}'}, -0.1),
        ("{}.tif", {"metadata.xml": "<TILE_ID>S2A_OPER_T31UES_N02.14</TILE_ID>"}, 0),
        ("{}.tif", {"item.json": ITEM_TEXT % ""}, -0.1),
        ("{}.tif", {"item.json": ITEM_TEXT % ', "earthsearch:boa_offset_applied": true'}, 0),
    ],
)
def test_sentinels_offset_comes_from_its_metadata(tmp_path, bands, metadata, offset):
    sentinel_bands(folder := tmp_path / "any name", bands)
    for name, text in metadata.items():
        (folder / name).write_text(text)
    (path,) = found = find_images([tmp_path], print)
    assert find_images(sorted(folder.rglob("*B0?*")), print) == [path]  # as from a shell's pattern
    with open_scene(path) as scene:
        assert np.array_equal(scene.read_values((0, 0, 96, 64))[0], VALUES[:3].transpose(1, 2, 0))
        assert scene.encoding == ((1e-4, pytest.approx(offset or 0)),)
        assert scene.lacks_offset == (offset is None) == ("unknown" in "".join(found.notes))


def test_a_bands_own_tags_are_not_applied_twice(tmp_path):
    sentinel_bands(tmp_path)
    for path in tmp_path.iterdir():
        with rasterio.open(path, "r+") as file:
            file.scales, file.offsets = [1e-4], [-0.1]
    with open_scene(*find_images([tmp_path], print)) as scene:
        assert scene.encoding == ((1e-4, -0.1),) and not scene.lacks_offset


def test_a_stored_name_of_sentinels_bands_still_opens(tmp_path):
    sentinel_bands(folder := tmp_path / "GRANULE/L2A/IMG_DATA/R10m", ESA_2023)
    assert open_scene(folder / "T31UES_20230615T104619").width == 96


def test_sheets_that_are_named_like_bands_stay_sheets(tmp_path):
    sheets = [raster(tmp_path / f"B0{n}.tif", VALUES[0], x=96 * n) for n in (2, 3, 4)]
    assert find_images([tmp_path], print) == sheets


@pytest.mark.parametrize(
    ("start", "suffix", "text"),
    [
        (LANDSAT.replace("L2SP", "L1TP"), "xml", "<{0}>{1}</{0}>"),
        ("LC81990242013157LGN00", "json", '"{0}": "{1}",'),
    ],
)
def test_landsat_by_any_of_its_names_and_metadata(tmp_path, start, suffix, text):
    for index, number in enumerate((4, 3, 2, 8)):
        raster(tmp_path / f"{start}_B{number}.TIF", VALUES[index])
    facts = {"DATE_ACQUIRED": "2024-06-15", "SCENE_CENTER_TIME": "10:46:19.12Z"}
    facts |= {f"REFLECTANCE_MULT_BAND_{number}": "3.0000E-05" for number in (2, 3, 4)}
    (tmp_path / f"{start}_MTL.{suffix}").write_text("".join(text.format(*f) for f in facts.items()))
    Image.new("RGB", (9, 9)).save(tmp_path / "quicklook.png")
    with open_scene(*find_images([tmp_path], print)) as scene:
        assert np.array_equal(scene.read_values((0, 0, 96, 64))[0], VALUES[:3].transpose(1, 2, 0))
        assert (str(scene.acquired_at), scene.encoding) == ("2024-06-15 10:46", ((3e-5, -0.1),))


@pytest.mark.parametrize("tag", ["rgb", "minisblack"])
@pytest.mark.parametrize(
    ("asset", "order"), [("", [2, 1, 0, 3]), ("_8b", [3, 2, 4, 1, 5, 0, 3, 4])]
)
def test_planets_bands_are_in_its_own_order_whatever_the_tiff_says(tmp_path, tag, asset, order):
    name = f"{ITEM}_3B_AnalyticMS{asset}"
    raster(tmp_path / f"{name}_clip.tif", VALUES[order], photometric=tag)
    Image.new("RGB", (9, 9)).save(tmp_path / f"{ITEM}_thumb_large.png")
    bands = "".join(f"<ps:reflectanceCoefficient>{n + 1}.0e-05</ps:x>" for n in order)
    (tmp_path / f"{name}_metadata_clip.xml").write_text(
        f"<eop:identifier>{name}</eop:identifier>{bands}"
        "<ps:acquisitionDateTime>2024-06-15T10:46:19+00:00</ps:acquisitionDateTime>"
    )
    with open_scene(*find_images([tmp_path], print)) as scene:
        assert np.array_equal(scene.read_values((0, 0, 96, 64))[0], VALUES[:3].transpose(1, 2, 0))
        assert scene.encoding == ((1e-5, 0), (2e-5, 0), (3e-5, 0))
        assert str(scene.acquired_at) == "2024-06-15 10:46"


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("metadata", ["IMD", "XML"])
def test_maxars_tiles_need_no_til_file(tmp_path, metadata):
    name, listed = "24JUN15104619-M1BS{}-012345678010_01_P001", ""
    for column, x in ((2, 56), (1, 0)):  # in the sensor's geometry, and overlapping by 8 px
        x = x if metadata == "XML" else 64 * (column - 1)
        tile = tmp_path / (name.format(f"_R1C{column}") + ".TIF")
        raster(tile, VALUES[[2, 1, 0], :, x : x + 64], crs=None, transform=None)
        listed += f"<FILENAME>{tile.name}</FILENAME><ULCOLOFFSET>{x}</ULCOLOFFSET><ULROWOFFSET>0<"
    text = {"XML": f"<BAND_B><BAND_G><BAND_R>{listed}"}.get(metadata)
    bands = "".join(f"BEGIN_GROUP = BAND_{code}\n" for code in "BGR")
    (tmp_path / f"{name.format('')}.{metadata}").write_text(text or bands)
    with open_scene(*find_images([tmp_path], print)) as scene:
        assert np.array_equal(scene.read_values((0, 0, 96, 64))[0], VALUES[:3].transpose(1, 2, 0))


def test_no_other_picture_of_a_product_is_a_scene_but_a_map_of_other_ground_is(tmp_path):
    path = pleiades(tmp_path)[0]
    (tmp_path / "LIBRARY").mkdir()
    for name in ("LIBRARY/VOL_LOGO.JPG", "IMG_01/overview.png"):
        Image.new("RGB", (9, 9)).save(tmp_path / name)
    raster(path.with_name("quicklook.tif"), VALUES[:3, :32, :48], step=2)
    elsewhere = raster(path.with_name("harbour.tif"), VALUES[:3], x=5000)
    found = find_images([tmp_path], print)
    assert found == [path, elsewhere]
    assert all(name in "".join(found.notes) for name in ("overview.png", "quicklook.tif"))


def test_a_catalogues_thumbnail_is_no_scene(tmp_path):
    image = raster(tmp_path / "a.tif", VALUES[:3])
    Image.new("RGB", (9, 9)).save(tmp_path / "a.png")
    assets = {"small": {"href": "./a.png", "roles": ["thumbnail"]}, "data": {"href": "a.tif"}}
    (tmp_path / "item.json").write_text(json.dumps({"stac_version": "1.0.0", "assets": assets}))
    assert find_images([tmp_path], print) == [image]


def test_what_is_not_read_is_named(tmp_path):
    image = raster(tmp_path / "a.tif", VALUES[:3])
    raster(tmp_path / "runs/flight.tif", VALUES[:3])
    for name, entry in (("scenes.zip", "b.tif"), ("results.zip", "Task1_car.txt")):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr(entry, "")
    for name, text in (
        ("c.ecw", ""),
        ("d.tar.gz", ""),
        ("DIM_A.XML", ""),
        ("e.TIL", 'filename = "gone.TIF";'),
    ):
        (tmp_path / name).write_text(text)
    said = []
    assert find_images([tmp_path], said.append) == [image]
    named = {path.name for path in tmp_path.iterdir() if str(path) in " ".join(said)}
    assert named == {"runs", "scenes.zip", "c.ecw", "d.tar.gz", "DIM_A.XML", "e.TIL"}


def test_finding_products_looks_at_each_file_a_few_times(tmp_path):
    def calls_for(count):
        files = [
            tmp_path / f"{count}/{name}"
            for n in range(count)
            for name in (
                *(f"20240615_{n:06}_24ab_3B_{asset}.tif" for asset in ("AnalyticMS", "udm2")),
                *(f"LC09_L2SP_{n:06}_20240615_20240616_02_T1_SR_B{b}.TIF" for b in (2, 3, 4)),
                *(f"T31UES_20240615T{n:06}_B0{b}.jp2" for b in (2, 3, 4)),
            )
        ]
        files[0].parent.mkdir()
        for file in files:
            file.touch()
        profile = cProfile.Profile()
        assert len(profile.runcall(find_scenes, files).scenes) == 3 * count
        return pstats.Stats(profile).total_calls

    assert calls_for(200) < 12 * calls_for(20)
