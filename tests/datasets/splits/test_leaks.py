"""Frames and chips are cut from one generated ground, so the true overlaps are known."""

import json
from itertools import product

import cv2
import numpy as np
import pytest
from PIL import Image

from mmrs.cli import main
from mmrs.datasets import read_dataset
from mmrs.datasets.generated import draw_scene
from mmrs.datasets.splits.near_copies import copies_among, descriptor, near_copies
from mmrs.errors import UserError
from mmrs.imagery import open_scene

SIDE = 96


def ground(seed, width=SIDE, height=SIDE):
    noise = np.random.default_rng(seed).normal(size=(height, width, 3))
    smooth = cv2.GaussianBlur(noise, (0, 0), 2)
    return (128 + 40 * smooth / smooth.std()).clip(0, 255).astype(np.uint8)


def save(root, name, pixels):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.ascontiguousarray(pixels)).save(root / f"{name}.jpg", quality=90)
    (root / f"{name}.txt").write_text("0 .5 .5 .2 .2")


def sides(data, place_of):
    return ({place_of[r.path.stem] for r in data.records(role)} for role in ("train", "val"))


def turned(pixels, degrees, zoom=1):
    matrix = cv2.getRotationMatrix2D((SIDE / 2, SIDE / 2), degrees, zoom)
    return cv2.warpAffine(pixels, matrix, (SIDE, SIDE), borderMode=cv2.BORDER_REFLECT)


@pytest.mark.parametrize(
    "copy",
    [
        lambda wide: wide[:, 3 : SIDE + 3],
        lambda wide: wide[:, 35 : SIDE + 35],
        lambda wide: cv2.resize(wide[:, :SIDE], (300, 170)),
        lambda wide: wide[:, :SIDE] // 2 + 60,
        lambda wide: wide[::-1, :SIDE],
        lambda wide: np.rot90(wide[:, 9 : SIDE + 9]),
        lambda wide: turned(wide[:, :SIDE], 4, 1.04),
        lambda wide: wide[:, :SIDE].astype(np.uint16) * 9 + 500,
    ],
)
def test_each_copy_is_matched_to_its_own_original(copy):
    wides = [ground(seed, 2 * SIDE) for seed in range(25)]
    originals = [descriptor(wide[:, :SIDE]) for wide in wides]
    copies = [descriptor(copy(wide)) for wide in wides]
    assert copies_among(copies, originals) == {index: index for index in range(25)}
    assert sorted(near_copies(originals + copies)) == [(index, index + 25) for index in range(25)]


def test_alike_images_of_different_places_are_not_copies():
    random = np.random.default_rng(0)
    images = [draw_scene(96, random)[0] for _ in range(60)]
    for seed in range(60):
        # One ship on a blank sea, between bars of padding; and a logo on different ground.
        sea, marked = np.full((SIDE, SIDE, 3), 30, np.uint8), ground(seed)
        x, y = random.integers(25, 60, 2)
        sea[y : y + 6, x : x + 14], sea[:15], sea[-15:] = 220, 114, 114
        marked[:36, :48] = ground(999)[:36, :48]
        images += [sea, marked]
    assert list(near_copies([descriptor(image) for image in images])) == []


@pytest.mark.parametrize("seed", range(3))
def test_the_frames_of_each_flight_stay_together_whatever_their_names(tmp_path, seed):
    numbers = iter(np.random.default_rng(seed).permutation(40))
    flight_of = {}
    for flight, step in product(range(10), range(4)):
        flight_of[name := f"DJI_{next(numbers):04}"] = flight
        save(tmp_path, name, ground([seed, flight], 300)[:, 25 * step :][:, :SIDE])
    train, val = sides(read_dataset(tmp_path), flight_of)
    assert (len(train), len(val), train & val) == (8, 2, set())


@pytest.mark.parametrize("step", [1, 17])
def test_one_long_flight_gives_up_the_frames_that_overlap_validation(tmp_path, step):
    strip = ground(0, 1400)
    start_of = {f"DJI_{index * step % 40:04}": 32 * index for index in range(40)}
    for name, start in start_of.items():
        save(tmp_path, name, strip[:, start : start + SIDE])
    train, val = sides(read_dataset(tmp_path), start_of)
    assert (len(train), len(val), min(abs(a - b) for a, b in product(train, val))) == (30, 8, SIDE)


def test_a_hovering_camera_leaves_nothing_to_validate_on(tmp_path):
    for index in range(10):
        save(tmp_path, f"DJI_{index:04}", ground(0, 200)[:, index : index + SIDE])
    with pytest.raises(UserError, match="Nothing can be held out"):
        read_dataset(tmp_path).records("val")


@pytest.mark.parametrize("are_offsets", [True, False])
def test_numbers_in_names_are_offsets_only_if_the_pixels_agree(tmp_path, are_offsets):
    start_of = {f"city_0_{x}": x for x in range(0, 1800, 90)}
    for name, x in start_of.items():
        save(tmp_path, name, ground(0, 1900)[:, x : x + SIDE] if are_offsets else ground(x))
    train, val = sides(read_dataset(tmp_path), start_of)
    assert (len(val), min(val) - max(train)) == (4, 180 if are_offsets else 90)


def save_chip(root, name, column, row=0, size=(32, 32), starts=(9,)):
    """Its pixels are its own, so only its footprint tells what it overlaps."""
    rasterio = pytest.importorskip("rasterio")
    transform = rasterio.Affine(0.5, 0, 500_000 + column / 2, 0, -0.5, 4_000_000 - row / 2)
    profile = dict(width=size[0], height=size[1], count=3, dtype="uint8", crs="EPSG:32633")
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(root / f"{name}.tif", "w", transform=transform, **profile) as raster:
        raster.write(ground([column, row], *size).transpose(2, 0, 1))
    lines = (f"{x} 9 {x + 9} 9 {x + 9} 20 {x} 20 ship 0\n" for x in starts)
    (root / f"{name}.txt").write_text("".join(lines))


def test_georeferenced_chips_are_parted_by_their_footprints(tmp_path):
    places = list(product(range(0, 48, 16), range(0, 240, 16)))
    order = np.random.default_rng(0).permutation(len(places))
    row_of = {f"{number:09}": places[index][1] for number, index in enumerate(order)}
    for name, index in zip(row_of, order, strict=True):
        save_chip(tmp_path, name, *places[index])
    train, val = sides(read_dataset(tmp_path), row_of)
    assert (len(train), len(val), min(train) - max(val)) == (11, 3, 32)


def test_check_reports_the_leaks_of_a_given_split(tmp_path, capsys):
    root = tmp_path / "set"
    for name, column in (("train/a", 0), ("val/b", 16), ("val/c", 32)):
        save_chip(root, name, column)
    wide = ground(0, 200)
    for name, pixels in (
        ("train/d", wide[:, :SIDE]),
        ("test/e", wide[:, 9:105]),
        ("test/f", wide[:, 104:]),
    ):
        save(root, name, pixels)
        (root / f"{name}.txt").write_text("9 9 20 9 20 20 9 20 ship 0")
    assert main(["data", "check", str(root), "--json", "--sheet", str(tmp_path / "s.jpg")]) == 0
    assert json.loads(capsys.readouterr().out)["leaks"] == [
        {"split": "val", "image": "val/b.tif", "trained": "train/a.tif", "how": "same ground"},
        {"split": "test", "image": "test/e.jpg", "trained": "train/d.jpg", "how": "near copy"},
    ]


def test_more_images_never_move_a_trained_one_or_its_copy_into_validation(tmp_path):
    place_of, trained, digests, would_leak = {}, set(), [], False
    for batch in range(4):
        for place in range(10 * batch, 10 * batch + 10):
            # Earlier places come again, in frames with new names.
            for name, own in ((f"new{place}", place), (f"again{place}", place // 2)):
                place_of[name] = own
                save(tmp_path, name, ground(own, 200)[:, place + (own != place) :][:, :SIDE])
        would_leak |= bool(trained & list(sides(read_dataset(tmp_path), place_of))[1])
        data = read_dataset(tmp_path, trained_on=digests)
        train, val = sides(data, place_of)
        assert val and not val & (trained | train)
        trained, digests = trained | train, sorted({*digests, *data.trained_on()})
        assert read_dataset(tmp_path, trained_on=digests).fingerprint() == data.fingerprint()
    assert would_leak


def test_a_lone_scenes_strips_keep_their_place_and_its_trained_ground(tmp_path):
    save_chip(tmp_path, "scene", 0, size=(400, 40), starts=range(5, 390, 20))
    first = read_dataset(tmp_path)
    (strip,) = first.records("val")
    with open_scene(strip.path) as scene:
        grid = scene.georeference
    assert (grid.crs.to_epsg(), grid.transform.a) == (32633, 0.5)
    assert grid.transform.c == 500_000 + (400 - strip.width) / 2

    # More labels at the trained end would pull the cut into it.
    save_chip(tmp_path, "scene", 0, size=(400, 40), starts=[*range(5, 390, 20), *range(0, 200, 4)])
    assert read_dataset(tmp_path).records("val")[0].width > strip.width
    assert (
        read_dataset(tmp_path, trained_on=first.trained_on()).records("val")[0].width == strip.width
    )


def test_a_run_that_scores_what_it_trains_on_says_so(sample, tmp_path):
    assert not read_dataset(sample.yolo(tmp_path)).trains_on_scored("val")
    data = read_dataset(tmp_path, roles={"train": ["train", "val"]})
    assert (data.trains_on_scored("val"), data.trains_on_scored("test")) == (True, False)
    assert "The val split is both trained on and scored" in data.notes[-1]


def test_one_dataset_does_not_train_on_what_another_holds_out(tmp_path):
    place_of = {}
    for name, place in (
        ("given/train/t", 0),
        ("given/val/v", 1),
        *((f"loose/l{n}", n) for n in range(12)),
    ):
        place_of[name.rpartition("/")[2]] = place
        save(tmp_path, name, ground(place, 200)[:, len(name) :][:, :SIDE])
    train, val = sides(read_dataset([tmp_path / "given", tmp_path / "loose"]), place_of)
    assert 0 in train and 1 in val and len(val) > 1 and not train & val
