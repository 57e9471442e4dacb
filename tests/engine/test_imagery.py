"""A model's card describes its imagery, and every command obeys it."""

import json

import numpy as np
import pytest
import rasterio
import torch

from mmrs import Detector
from mmrs.cli import main
from mmrs.datasets.formats.coco_writing import CocoImage, coco_file
from mmrs.datasets.generated import CLASSES, draw_scene
from mmrs.engine import Runner
from mmrs.errors import UserError
from mmrs.geometry import Objects, scaling
from mmrs.imagery import resize
from mmrs.models.checkpoints import read_checkpoint
from mmrs.settings import load_config, run_options

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("brief_ending")]


def run(*words, status=0):
    assert main([str(word) for word in words]) == status


def write_raster(path, values, gsd=(0.5, 0.5), names=None, place=0):
    height, width, count = values.shape
    transform = rasterio.Affine(gsd[0], 0, 500_000, 0, -gsd[1], 4_000_000 + 5_000 * place)
    shape = {"width": width, "height": height, "count": count, "dtype": values.dtype}
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(path, "w", crs="EPSG:32625", transform=transform, **shape) as dataset:
        dataset.write(values.transpose(2, 0, 1))
        if names:
            dataset.descriptions = names
    return path


def write_data(root, make, counts=(4, 1), classes=CLASSES):
    """`make(index)` gives an image, its objects, and the options of `write_raster`."""
    for split, start, count in (("train", 0, counts[0]), ("val", counts[0], counts[1])):
        images = []
        for index in range(start, start + count):
            values, objects, options = make(index)
            write_raster(root / split / f"{index}.tif", values, place=index, **options)
            images.append(CocoImage(index, f"{index}.tif", values.shape[1::-1], objects, {}))
        (root / split / "labels.json").write_text(json.dumps(coco_file(images, classes)))
    return root


def ground(index, side=96, gsd=(0.25, 0.25)):
    """A generated scene of 0.5 m, as the stored model learned them, saved at another resolution."""
    image, objects = draw_scene(side, np.random.default_rng(index))
    width, height = (round(side * 0.5 / each) for each in gsd)
    return (
        resize(image, width, height),
        objects.mapped(scaling(width / side, height / side)),
        {"gsd": gsd},
    )


@pytest.fixture(scope="module")
def train(fixtures):
    def run_and_read(data, *extra, epochs=1, config="tiny_plus.py"):
        folder = data.with_name(f"run{len(list(data.parent.iterdir()))}")
        run(
            "train",
            fixtures / config,
            "--data",
            data,
            "--work-dir",
            folder,
            "--epochs",
            epochs,
            *extra,
        )
        return folder / "last.pth", read_checkpoint(folder / "last.pth").card

    return run_and_read


@pytest.fixture(scope="module")
def resized(train, fixtures, tmp_path_factory):
    """A model that learned from 0.25 m images, which it halved."""
    data = write_data(tmp_path_factory.mktemp("resized") / "data", ground, (24, 16))
    start = fixtures / "format1" / "plus" / "last.pth"
    return train(data, "--weights", start, "--mode", "resize", epochs=2)


def recall(found, objects):
    return (objects.boxes.overlap(found.objects.boxes) > 0.5).any(1).mean()


@pytest.mark.parametrize("gsd", [(0.15, 0.15), (0.5, 0.5), (1.0, 1.0), (0.25, 0.75)])
def test_a_scene_of_any_resolution_is_counted_right_by_default(resized, tmp_path, gsd):
    path, card = resized
    assert (card.imagery.gsd, card.imagery.image_gsd) == pytest.approx((0.5, 0.25), rel=0.002)
    image, objects, options = ground(99, 400, gsd)
    found = Detector(path)(write_raster(tmp_path / "a.tif", image, **options))
    assert recall(found, objects) > 0.75
    assert len(found) == pytest.approx(len(objects), rel=0.3)
    assert "0.5 m" in found.notes[0]


def test_other_ways_to_give_the_resolution(resized, tmp_path):
    path, _ = resized
    image, objects, options = ground(99, 400)
    scene = write_raster(tmp_path / "a.tif", image, **options)
    expected = Detector(path)(scene)
    for found in (Detector(path, gsd=0.5)(scene), Detector(path, image_gsd=0.25)(image)):
        assert len(found) == pytest.approx(len(expected), abs=2)
        assert recall(found, objects) > 0.75
    assert len(Detector(path, tta=True)(scene)) == pytest.approx(len(objects), rel=0.3)
    with pytest.raises(UserError, match="too coarse"):
        Detector(path)(write_raster(tmp_path / "b.tif", image, (10, 10)))


def test_info_and_an_export_carry_the_card(resized, tmp_path, capsys):
    path, card = resized
    run("export", path, tmp_path / "model.onnx")
    for model in (path, tmp_path / "model.onnx"):
        capsys.readouterr()
        run("info", model)
        printed = capsys.readouterr().out
        assert "0.5 m an input pixel" in printed and f"{card.thresholds[0]:.3g}" in printed
        run("info", model, "--json")
        assert json.loads(capsys.readouterr().out)["thresholds"] == card.thresholds


def test_mixed_resolutions_are_brought_to_one(fixtures, tmp_path):
    sizes = [(0.25, 0.25), (0.5, 0.5), (0.5, 1.0), (0.5, 0.5), (0.5, 0.5)]
    data = write_data(
        tmp_path / "data", lambda index: ground(0, 80 + 8 * index // 3 * 8, sizes[index])
    )
    for options, gsd in (({}, None), ({"data.gsd": 1.0}, 1.0)):
        cfg = load_config(
            fixtures / "tiny_plus.py", run_options(data, work_dir=tmp_path / "run") | options
        )
        runner = Runner.from_cfg(cfg)
        learned = runner.card.imagery.gsd
        assert runner.card.mode == "crop" and learned == (gsd or learned)
        for view in runner.loaders.views.always:
            across, down = sizes[view.record.image_id]
            metres = view.window[2] * across / view.size[0], view.window[3] * down / view.size[1]
            assert metres == pytest.approx((learned, learned), rel=0.03)


def test_fine_tuning_keeps_the_scale_and_the_shared_classes(resized, train, tmp_path):
    path, before = resized

    def with_other_classes(index):
        image, objects, options = ground(index, 300, (0.2, 0.2))
        return image, Objects.of(objects.boxes, np.array([2, 1, 0])[objects.labels]), options

    classes = ("storage tank", "aircraft", "van", "ship")
    data = write_data(tmp_path / "data", with_other_classes, (1, 1), classes)
    frozen = ("--cfg-options", "optim_wrapper.optimizer.lr=0.0")
    tuned, after = train(data, "--weights", path, *frozen)
    assert (after.mode, after.imagery.gsd) == ("crop", pytest.approx(before.imagery.gsd))
    assert after.object_side == pytest.approx(before.object_side, rel=0.25)
    name = "bbox_head.head_module.class_preds.0.weight"
    old, new = (read_checkpoint(each).state_dict[name] for each in (path, tuned))
    torch.testing.assert_close(new[:2], old[[2, 1]])


def test_new_classes_are_found_before_any_other_layer_moves(resized, train, tmp_path):
    path, names = resized[0], [f"new {name}" for name in CLASSES]
    data = write_data(tmp_path / "data", ground, (24, 16), [*names, "absent"])
    tuned, _ = train(data, "--weights", path, "--cfg-options", "optim_wrapper.optimizer.lr=0.0")
    # Under new names these are the old classes, so the old rows show what can be reached.
    old, new = (
        json.loads(each.with_name("metrics.json").read_text())["last"] for each in (path, tuned)
    )
    assert old["AP50"] > 0.5 and new["AP50"] > 0.9 * old["AP50"]
    old, new = (read_checkpoint(each).state_dict for each in (path, tuned))
    kernels = [name for name, tensor in new.items() if tensor.ndim == 4 and "class_" not in name]
    assert all(torch.equal(old[name], new[name]) for name in kernels)
    # A class that the first batches lack must stay within reach of the training.
    biases = [name for name in new if name.endswith("bias") and "class_" in name]
    assert all(new[name][-1] > old[name].mean() - 3 for name in biases)


def test_anchor_based_heads_keep_each_anchors_rows(train, fixtures, tmp_path):
    data = write_data(tmp_path / "data", lambda i: ground(i, gsd=(0.5, 0.5)), classes=CLASSES[::-1])
    start, zero = (
        fixtures / "format1" / "last.pth",
        ("optim_wrapper.optimizer.lr=0.0", "default_hooks.param_scheduler.warmup_bias_lr=0.0"),
    )
    tuned, _ = train(data, "--weights", start, "--cfg-options", *zero, config="tiny.py")
    name = "bbox_head.head_module.convs_pred.1.bias"
    old, new = (read_checkpoint(each).state_dict[name].view(3, 8) for each in (start, tuned))
    torch.testing.assert_close(new, old[:, [0, 1, 2, 3, 4, 7, 6, 5]])


NAMES = ("blue", "green", "red", "nir")


def infrared(index):
    """Squares that look alike in colour, of which only those bright in infrared are objects."""
    rng = np.random.default_rng(index)
    values = rng.normal(600, 60, (96, 96, 4))
    corners = rng.permutation([(x, y) for x in (4, 36, 68) for y in (4, 36, 68)])[
        :6
    ] + rng.integers(8, size=(6, 2))
    for number, (x, y) in enumerate(corners):
        values[y : y + 16, x : x + 16, : 3 + (number < 3)] += 900
    return (
        values.astype(np.uint16),
        Objects.of(np.hstack([corners, corners + 16])[:3]),
        {"names": NAMES},
    )


def test_a_task_that_only_a_fourth_band_can_solve_is_learned(train, tmp_path):
    data = write_data(tmp_path / "data", infrared, (48, 8), ("plant",))
    quiet = ("--cfg-options", "train_cfg.val_interval=12")
    path, card = train(data, "--no-amp", *quiet, epochs=12)
    assert card.imagery.bands.names == NAMES and not card.imagery.is_colour
    # Half of the squares are objects, so a model that is blind to infrared gets about 0.5.
    assert json.loads(path.with_name("metrics.json").read_text())["last"]["AP50"] > 0.8

    def best_three(model, image, **options):
        """So short a run has scores that all lie close to its threshold."""
        found = Detector(model, score_thr=0.001, **options)(image)
        return found[np.argsort(-found.scores, kind="stable")[:3]]

    values, objects, _ = infrared(999)
    found = best_three(path, write_raster(tmp_path / "a.tif", values, names=NAMES))
    assert recall(found, objects) > 0.5
    run("export", path, tmp_path / "model.onnx")
    shuffled = write_raster(tmp_path / "b.tif", values[..., ::-1], names=NAMES[::-1])
    for model in (path, tmp_path / "model.onnx"):
        np.testing.assert_allclose(best_three(model, shuffled).scores, found.scores, rtol=1e-3)

    # The same ground gives the same pixels, whatever else is in its file.
    dark = write_raster(tmp_path / "c.tif", values[:3], names=NAMES)
    whole, part = (Detector(path).prepare(each).scene.read_masked()[0] for each in (shuffled, dark))
    assert np.array_equal(whole[:3], part)
    reflectance = write_raster(tmp_path / "d.tif", (values / 1e4).astype(np.float32), names=NAMES)
    with pytest.raises(UserError, match="`range"):
        Detector(path)(reflectance)
    assert recall(best_three(path, reflectance, range=(0.045, 0.16)), objects) > 0.5
    assert train(data, "--weights", path)[1].imagery == card.imagery


@pytest.mark.parametrize(
    ("count", "flags", "channels"),
    [(1, [], 3), (2, [], 2), (8, [], 8), (8, ["--bands", "5,3,2"], 3)],
)
def test_any_number_of_bands_trains_from_a_colour_model(
    train, fixtures, tmp_path, count, flags, channels
):
    def make(index):
        image, objects, options = ground(index, gsd=(0.5, 0.5))
        return (
            image.mean(2, keepdims=True).repeat(count, 2).astype(np.float32) / 9 - 30,
            objects,
            options,
        )

    data = write_data(tmp_path / "data", make, (4, 4))
    path, card = train(
        data, "--weights", fixtures / "format1/plus/last.pth", "--range", "-30,-1.7", *flags
    )
    assert (card.imagery.channels, card.imagery.is_colour) == (channels, False)
    assert json.loads(path.with_name("metrics.json").read_text())["last"]["AP50"] > 0.4
    run("predict", path, data / "val", "--out", tmp_path / "found.csv")


def test_saved_statistics_belong_to_the_saved_weights(fixtures, scenes, tmp_path):
    options = run_options(scenes, epochs=1, work_dir=tmp_path, amp=False)
    options["model.backbone.frozen_stages"] = 1
    runner = Runner.from_cfg(load_config(fixtures / "tiny_plus.py", options))
    runner.train()
    saved, model = read_checkpoint(tmp_path / "last.pth").state_dict, runner.detector
    assert saved["backbone.stem.0.bn.running_var"].eq(1).all()

    model.load_state_dict(saved)
    layer, variances = model.train().backbone.stage3[1].main_conv.bn, []
    layer.register_forward_pre_hook(lambda _, x: variances.append(x[0].var((0, 2, 3))))
    with torch.no_grad():
        for batch in runner.train_dataloader:
            model(model.data_preprocessor(batch)["inputs"])
    expected = torch.stack(variances).mean(0)
    torch.testing.assert_close(saved["backbone.stage3.1.main_conv.bn.running_var"], expected)


def test_resuming_with_no_other_flag_continues_the_run_as_it_began(
    fixtures, scenes, tmp_path, capsys
):
    words = ("train", fixtures / "tiny.py", "--work-dir", tmp_path / "run")
    run(
        *words,
        "--data",
        scenes,
        "--epochs",
        1,
        "--imgsz",
        64,
        "--cfg-options",
        "augmentation.flip=0",
    )
    before = json.loads((tmp_path / "run/metrics.json").read_text())
    run(*words, "--resume")
    after = json.loads((tmp_path / "run/metrics.json").read_text())
    assert (after["history"], after["run"]["changes"]) == (before["history"], [])

    content = torch.load(tmp_path / "run/last.pth")
    content["run"]["options"]["custom_hooks"] = [
        {"type": "os.mkdir", "path": str(tmp_path / "ran")}
    ]
    torch.save(content, tmp_path / "run/last.pth")
    run(*words, "--resume", "--epochs", 2)
    assert not (tmp_path / "ran").exists()


def test_one_odd_validation_scene_does_not_set_the_threshold(train, fixtures, tmp_path):
    def make(index):
        image, objects, options = ground(index, gsd=(0.5, 0.5))
        # By itself, its one label would call for a threshold that only the best detection passes.
        return image, objects[:1] if index == 40 else objects, options

    data = write_data(tmp_path / "data", make, (40, 1))
    path, _ = train(data, "--weights", fixtures / "format1/plus/last.pth", epochs=4)
    for checkpoint in (path, path.with_name("best.pth")):
        found = [Detector(checkpoint)(data / "train" / f"{index}.tif") for index in range(12)]
        labelled = sum(len(make(index)[1]) for index in range(12))
        assert sum(map(len, found)) == pytest.approx(labelled, rel=0.2)
