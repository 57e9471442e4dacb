import json
import shutil

import mmengine.runner
import numpy as np
import pytest
import torch
from mmengine import Config
from mmengine.hooks import Hook

from mmrs.cli import main
from mmrs.datasets import read_dataset
from mmrs.datasets.anchors import fit_anchors, input_sizes
from mmrs.datasets.generated import CLASSES, generate_scenes
from mmrs.datasets.records import content_digest
from mmrs.engine import Runner
from mmrs.models.checkpoints import load_model, read_checkpoint
from mmrs.settings import load_config, run_options

pytestmark = pytest.mark.slow


def read_metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def test_a_run_leaves_its_files(finished):
    names = {path.name for path in finished.iterdir()}
    assert names >= {"best.pth", "last.pth", "metrics.json", "curves.png", "train_batch.png"}
    metrics = read_metrics(finished)
    assert [row["epoch"] for row in metrics["history"]] == [1, 2, 3]
    assert metrics["best"]["AP"] == max(row["AP"] for row in metrics["history"])
    assert metrics["best"]["epoch"] == read_checkpoint(finished / "best.pth").run["epoch"]
    assert metrics["best"]["selected_on_test"] is False
    assert "eta:" in next(finished.glob("*/*.log")).read_text()


def test_classes_and_anchors_follow_the_training_split(finished, scenes):
    model, card = load_model(finished / "last.pth")
    sizes = input_sizes(read_dataset(scenes).splits["train"], 96, "resize")
    assert card.classes == CLASSES
    np.testing.assert_allclose(model.bbox_head.anchors, fit_anchors(sizes), rtol=1e-6)
    np.testing.assert_allclose(card.anchors, fit_anchors(sizes), rtol=1e-6)


def test_mmengines_own_runner_gives_the_same_run_and_calls_users_hooks(
    finished, fixtures, scenes, tmp_path
):
    class Counting(Hook):
        steps = 0

        def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
            self.steps += 1

    cfg = Config.fromfile(fixtures / "tiny.py")
    cfg.merge_from_dict(run_options(data=scenes, work_dir=tmp_path, device="cpu", amp=False))
    cfg.train_dataloader.num_workers = 0
    runner, hook = mmengine.runner.Runner.from_cfg(cfg), Counting()
    runner.register_hook(hook)
    runner.train()
    assert hook.steps == 9
    ours, theirs = (read_checkpoint(f / "last.pth").state_dict for f in (tmp_path, finished))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert runner.val()["AP"] == read_metrics(finished)["last"]["AP"]


def test_the_best_epoch_is_chosen_by_ap_and_labelled_when_that_is_on_test(
    train_words, tmp_path, monkeypatch
):
    scores = iter([{"AP": 0.1, "AP50": 0.9}, {"AP": 0.3, "AP50": 0.4}, {"AP": 0.2, "AP50": 0.5}])
    monkeypatch.setattr(
        "mmrs.engine.loops.metric.summarise",
        lambda *_: next(scores) | {"notes": [], "unlabelled": {}},
    )
    assert main(train_words(tmp_path, "--json", "--cfg-options", "data.roles.val=test")) == 0
    assert read_checkpoint(tmp_path / "best.pth").run["epoch"] == 2
    assert read_metrics(tmp_path)["best"]["selected_on_test"] is True


def test_the_log_counts_labels_that_nothing_can_match(train_words, scenes, tmp_path, capsys):
    huge = "model.bbox_head.anchors=" + str([[[500, 500]] * 3] * 3).replace(" ", "")
    assert main(train_words(tmp_path, "--epochs", 1, "--cfg-options", huge)) == 0
    count = sum(len(record.boxes) for record in read_dataset(scenes).splits["train"])
    assert f"{count} of {count} training boxes" in capsys.readouterr().out


def test_fine_tuning_takes_the_layers_that_match(train_words, fixtures, scenes, tmp_path, capsys):
    data = shutil.copytree(scenes, tmp_path / "data")
    for path in (data / "annotations").iterdir():
        coco = json.loads(path.read_text())
        coco["categories"].append({"id": 9, "name": "ship"})
        coco["annotations"][0]["category_id"] = 9
        path.write_text(json.dumps(coco))
    source = fixtures / "format1" / "last.pth"
    frozen = ["optim_wrapper.optimizer.lr=0.0", "default_hooks.param_scheduler.warmup_bias_lr=0.0"]
    words = ["--data", data, "--weights", source, "--epochs", 1, "--cfg-options", *frozen]
    assert main(train_words(tmp_path / "run", *words)) == 0
    assert "Skipped layers: none" in capsys.readouterr().out
    (before, _), (after, card) = load_model(source), load_model(tmp_path / "run" / "last.pth")
    assert card.classes == (*CLASSES, "ship")
    torch.testing.assert_close(
        list(after.backbone.parameters()), list(before.backbone.parameters())
    )


def test_large_scenes_are_cropped_and_get_a_cap_that_fits(fixtures, tmp_path, capsys):
    data = generate_scenes(tmp_path / "data", train=1, val=1, test=0, size=640)
    options = run_options(data=data, work_dir=tmp_path / "run", epochs=1, batch=32, device="cpu")
    cfg = load_config(fixtures / "tiny.py", options | {"detections.max_per_img": 5})
    runner = Runner.from_cfg(cfg)
    runner.train()
    card = read_checkpoint(tmp_path / "run" / "last.pth").card
    assert card.mode == "crop"
    assert "Mode: crop" in capsys.readouterr().out
    assert card.model["test_cfg"]["max_per_img"] >= len(runner.data.splits["train"][0].boxes) > 100
    assert max(p["bbox"][0] for p in runner.val_loop.metric.predictions) > 500


@pytest.mark.parametrize(
    "options",
    [
        ["speed.amp=bfloat16"],
        ["speed.amp=float16", "train_cfg.max_epochs=1"],
        ["speed.renderer=torch", "speed.gpu_cache_gb=0.0001", "speed.cache_gb=0"],
        [
            "optim_wrapper.nominal_batch=8",
            "optim_wrapper.clip_grad.max_norm=1",
            "train_cfg.ema=None",
        ],
    ],
)
def test_other_paths_follow_the_default_one(options, finished, train_words, tmp_path):
    assert main(train_words(tmp_path, "--cfg-options", *options)) == 0
    loss, usual = (read_metrics(folder)["history"][0]["loss"] for folder in (tmp_path, finished))
    assert loss != usual
    assert loss == pytest.approx(usual, rel=0.05)


def test_what_the_hardware_lacks_falls_back_with_a_line(
    finished, train_words, tmp_path, capsys, monkeypatch
):
    def no_compiler(*args, **kwargs):
        raise RuntimeError("no C++ compiler")

    monkeypatch.setattr(torch, "compile", no_compiler)
    monkeypatch.setattr("mmrs.engine.speed.cpu_has_bfloat16", lambda: False)
    assert main(train_words(tmp_path, "--amp", "--cfg-options", "speed.compile=True")) == 0
    printed = capsys.readouterr().out
    assert "training in fp32" in printed
    assert "no C++ compiler" in printed
    assert read_metrics(tmp_path)["last"] == read_metrics(finished)["last"]


def test_only_the_training_shape_is_compiled(train_words, tmp_path, monkeypatch):
    shapes = []

    def recording(function, **options):
        return lambda x: shapes.append(getattr(x, "shape", None)) or function(x)

    monkeypatch.setattr(torch, "compile", recording)
    assert main(train_words(tmp_path, "--cfg-options", "speed.compile=True")) == 0
    assert [shape for shape in shapes if shape and len(shape) == 4] == [(4, 3, 96, 96)] * 9


def test_the_ranks_of_a_machine_decode_each_image_once_between_them(spawn, train_words, tmp_path):
    counting = """
        from mmrs.loading import cache
        from mmrs.engine.loops.loaders import Loaders
        from mmengine.dist import barrier
        read, training = cache.read_input, Loaders.training
        cache.read_input = lambda *args: print("decoding") or read(*args)
        def in_turn(self):
            for rank in range(2):
                if rank == self.ranks["rank"]:
                    list(map(self.cache.pixels, self.views.always))
                barrier()
            return training(self)
        Loaders.training = lambda self: self.cache and in_turn(self)
    """
    codes, printed = spawn(train_words(tmp_path), ranks=2, first=counting)
    assert codes == [0, 0]
    assert printed.count("decoding") == 10 + 3


def test_per_image_transforms_run_in_spawned_workers(spawn, train_words, tmp_path):
    spawning = "import multiprocessing; multiprocessing.set_start_method('spawn', force=True)"
    words = train_words(tmp_path, "--epochs", 1, "--imgsz", 64)
    assert spawn(["train", "picodet_m_simd", *words[2:]], first=spawning)[0] == [0]
    assert read_metrics(tmp_path)["history"][0]["loss"] > 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--imgsz", 100], "multiple of 32"),
        (["--imgsz", 32, "--batch", 1], "Raise --imgsz or --batch"),
        (["--epochs", 0], "max_epochs"),
        (["--device", "cuda:99"], "no GPU 99"),
        (["--launcher", "pytorch"], "needs torchrun"),
        (["--weights", "absent.pth"], "no such checkpoint"),
        (["--cfg-options", "lr"], "KEY=VALUE"),
        (["--cfg-options", "lr=0.5"], "no setting 'lr'"),
        (["--cfg-options", "speed.apm=True"], "no speed.apm"),
        (["--cfg-options", "speed.cache_gb=8G"], "auto or a number"),
        (["--cfg-options", "augmentation.scale=0.5"], "2 numbers"),
        (["--cfg-options", "train_cfg.val_interval=0"], "1 or more"),
        (["--cfg-options", "train_cfg.max_epoch=2"], "max_epoch"),
        (["--cfg-options", "model.neck.type=Mine"], "Mine is not in"),
        (["--cfg-options", "optim_wrapper.optimizer.type=AdamW"], "momentum"),
        (["--cfg-options", "augmentation.mosiac=0"], "no augmentation.mosiac"),
        (["--cfg-options", "data.roots=x"], "no data.roots"),
        (["--cfg-options", "train_dataloader.dataset.ann_file=x"], "set in `data`"),
        (["--cfg-options", "optim_wrapper.accumulative_counts=4"], "nominal_batch"),
    ],
)
def test_a_mistake_gets_one_message(words, message, train_words, tmp_path, capsys):
    assert main(train_words(tmp_path, *words)) == 1
    assert message in capsys.readouterr().err


def test_a_later_run_never_validates_on_what_its_weights_were_trained_on(
    train_words, scenes, tmp_path
):
    def pool(name, splits):
        """The images of some splits, with no split stated."""
        (tmp_path / name).mkdir()
        (tmp_path / name / "classes.txt").write_text("\n".join(data.classes))
        for record in (record for split in splits for record in data.splits[split]):
            # Another name gives another place in the order of holding out.
            image = shutil.copy(record.path, tmp_path / name / f"{name}{record.path.stem}x.png")
            rows = (
                np.hstack([record.objects.boxes.centres, record.objects.boxes.sides]) / record.width
            )
            np.savetxt(image.with_suffix(".txt"), np.column_stack([record.labels, rows]), "%g")
        return tmp_path / name

    def scored_in(run, *sets):
        words = ["test", tmp_path / run / "last.pth", *(w for s in sets for w in ("--data", s))]
        assert main(list(map(str, words))) == 0
        images = json.loads((tmp_path / run / "test/labels.json").read_text())["images"]
        return {content_digest(next(tmp_path.rglob(i["file_name"].split("/")[-1]))) for i in images}

    data = read_dataset(scenes)
    first, again, more = pool("first", ["train"]), pool("again", ["train"]), pool("more", ["val"])
    assert main(train_words(tmp_path / "a", "--data", first, "--epochs", 1)) == 0
    trained = set(read_checkpoint(tmp_path / "a/last.pth").trained_on)
    assert trained & {content_digest(r.path) for r in read_dataset([again, more]).records("val")}

    later = ("--data", again, "--data", more, "--weights", tmp_path / "a/last.pth", "--epochs", 1)
    assert main(train_words(tmp_path / "b", *later)) == 0
    both = set(read_checkpoint(tmp_path / "b/last.pth").trained_on)
    assert trained <= both and both.isdisjoint(scored_in("b", again, more))
    assert main(train_words(tmp_path / "b", *later[:4], "--resume", "--epochs", 2)) == 0
