"""Settings in the forms that users of mmdet and mmyolo write."""

import json
import sys
from importlib.resources import files
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pytest
import torch
from mmdet.models.layers import ExpMomentumEMA
from mmengine import Config, DefaultScope
from mmengine.model import ExponentialMovingAverage
from mmengine.optim import DefaultOptimWrapperConstructor
from mmengine.runner import Runner
from mmyolo.registry import MODELS

from mmrs.cli import main
from mmrs.engine.optim.ema import ModelEma
from mmrs.engine.optim.wrapper import DecayGroupsConstructor
from mmrs.errors import UserError
from mmrs.models import build_detector
from mmrs.models.checkpoints import load_model, read_checkpoint
from mmrs.settings import load_config, model_settings

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("brief_ending")]


@pytest.fixture
def train(child_config, train_words, tmp_path):
    """The exit status of a run in tmp_path/`folder`."""

    def run(*lines, flags=(), folder="run", **child):
        words = train_words(tmp_path / folder, *flags)
        return main(["train", str(child_config(*lines, **child)), *words[2:]])

    return run


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def weights(path):
    return read_checkpoint(path).state_dict


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("vis_backends = [dict(type='LocalVisBackend')]", "set visualizer.vis_backends"),
        ("max_epochs = 5", "set train_cfg.max_epochs"),
        ("train_pipeline = []", "set augmentation.pipeline"),
        ("metainfo = dict(classes=('a',))", "data.rename"),
        ("widen_factor = 0.5", "nothing reads the config's 'widen_factor'"),
        ("model = dict(test_cfg=dict(nms=dict(type='made_up')))", "nms or soft_nms"),
        ("model = dict(test_cfg=dict(nms=dict(iou_thr=0.1)))", "no model.test_cfg.nms.iou_thr"),
        ("model = dict(test_cfg=dict(nms=dict(vote_iou=65)))", "from 0 to under 1"),
        ("model = dict(test_cfg=dict(conf_thr=0.1))", "conf_thr has no effect"),
        ("model = dict(train_cfg=dict(assigner=dict(type='MadeUp')))", "assigner has no effect"),
        ("model = dict(bbox_head=dict(head_module=dict(num_classes=7)))", "the data has 3"),
        ("model = dict(bbox_head=dict(loss_bbox=dict(iou_mode='x')))", "iou_mode is one of"),
        ("detections = dict(iou_thr=0.1)", "no detections.iou_thr"),
        ("detections = dict(max_per_img=5); model = dict(test_cfg=dict(max_per_img=6))", "differ"),
        ("augmentation = dict(mixup_beta=2.0)", "without augmentation.mixup"),
        ("augmentation = dict(pipeline=[])", "_delete_=True"),
        ("test_cfg = dict(fp16=True)", "no test_cfg.fp16"),
        ("custom_hooks = [dict(type='EMAHook', begin_epoch=1)]", "no EMAHook.begin_epoch"),
        ("default_hooks = dict(checkpoint=dict(by_epoch=False))", "by epoch"),
        ("default_hooks = dict(checkpoint=None)", "cannot be removed"),
        ("optim_wrapper = dict(paramwise_cfg=dict(norm_decay=0))", "no optim_wrapper.paramwise"),
        ("optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(bakbone={})))", "'bakbone'"),
        (
            "param_scheduler = [dict(type='StepLR', step_size=1)]\n"
            "default_hooks = dict(param_scheduler=dict(shape='cosine'))",
            "keep one of them",
        ),
    ],
)
def test_what_would_do_nothing_is_refused(line, message, train, capsys):
    assert train(line) == 1
    assert message in capsys.readouterr().err


def test_a_variable_is_allowed_only_where_a_line_uses_it(child_config, tmp_path):
    used = child_config("max_epochs = 5", "train_cfg = dict(max_epochs=max_epochs)", "_mine = 1")
    cfg = load_config(used)
    assert cfg.train_cfg.max_epochs == 5
    cfg.dump(tmp_path / "dumped.py")
    assert load_config(tmp_path / "dumped.py").train_cfg.max_epochs == 5
    with pytest.raises(UserError, match="max_epochs"):
        load_config(used, {"max_epochs": 7})
    with pytest.raises(UserError, match="max_epochs"):
        load_config(child_config("max_epochs = 7", base=used, name="grandchild"))


def test_a_models_own_threshold_and_cap_hold_through_mmengines_classes(
    child_config, scenes, tmp_path
):
    cfg = Config.fromfile(
        child_config("model = dict(test_cfg=dict(score_thr=0.2, max_per_img=400))")
    )
    cfg.merge_from_dict({"data.root": str(scenes), "data.format": "auto", "device": "cpu"})
    cfg.work_dir, cfg.detections.max_per_img = str(tmp_path), 500
    test_cfg = Runner.from_cfg(cfg).card.test_cfg
    assert (test_cfg["score_thr"], test_cfg["max_per_img"]) == (0.2, 500)


def test_our_heads_assigner_takes_its_settings(train, tmp_path, capsys):
    for folder, topk in (("usual", 10), ("fewer", 2)):
        change = {"model.train_cfg.assigner.topk": topk, "train_cfg.max_epochs": 1}
        assert train(base="tiny_plus.py", settings=change, folder=folder) == 0
    usual, fewer = (metrics(tmp_path / name)["history"][0]["loss"] for name in ("usual", "fewer"))
    assert usual != fewer
    assert train(base="tiny_plus.py", settings={"model.train_cfg.assigner.type": "MadeUp"}) == 1
    assert "BoundedTaskAlignedAssigner" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("hook", "upstream"),
    [
        ("momentum=0.1", lambda model: ExponentialMovingAverage(model, 0.1)),
        ("ema_type='ExpMomentumEMA', gamma=3", lambda model: ExpMomentumEMA(model, gamma=3)),
    ],
)
def test_an_ema_hook_becomes_the_average_that_it_would_keep(hook, upstream, child_config):
    cfg = load_config(child_config(f"custom_hooks = [dict(type='EMAHook', {hook})]"))
    model = torch.nn.Linear(3, 2)
    ours, theirs = ModelEma(model, **cfg.train_cfg.ema), upstream(model)
    for _ in range(6):
        torch.nn.init.normal_(model.weight)
        ours.update()
        theirs.update_parameters(model)
    with ours.applied():
        torch.testing.assert_close(model.weight, theirs.module.weight)
    assert cfg.custom_hooks == []


def test_with_upstreams_hooks_the_saved_weights_are_the_scored_ones(train, scenes, tmp_path):
    hooks = "dict(type='CheckpointHook', interval=2, max_keep_ckpts=2, save_best='auto')"
    lines = [f"default_hooks = dict(checkpoint={hooks})", "custom_hooks = [dict(type='EMAHook')]"]
    assert train(*lines, flags=["--epochs", 5]) == 0
    run = tmp_path / "run"
    assert sorted(p.stem for p in run.glob("*.pth")) == ["best", "epoch_4", "epoch_5", "last"]
    assert load_model(run / "epoch_4.pth")[1].classes
    words = ["test", run / "last.pth", "--data", scenes, "--cfg-options", "data.roles.test=val"]
    assert main(list(map(str, words))) == 0
    reported, scored = metrics(run)["last"], metrics(run / "test")
    assert (reported["AP50"], reported["detections"]) == (scored["AP50"], scored["detections"])
    assert train(*lines, flags=["--epochs", 5, "--resume", run / "epoch_4.pth"], folder="b") == 0
    torch.testing.assert_close(weights(tmp_path / "b/last.pth"), weights(run / "last.pth"))


def rates(constructor, paramwise, model):
    wrapper = {"type": "OptimWrapper", "optimizer": {"type": "SGD", "lr": 1.0, "weight_decay": 2.0}}
    groups = constructor(wrapper, paramwise)(model).optimizer.param_groups
    of = {p: (group["lr"], group["weight_decay"]) for group in groups for p in group["params"]}
    return {name: of[tensor] for name, tensor in model.named_parameters()}


def test_paramwise_settings_mean_what_they_do_upstream_and_keep_norms_from_decay(fixtures):
    model = build_detector(model_settings(load_config(fixtures / "tiny.py")))
    custom = {"backbone": {"lr_mult": 0.1, "decay_mult": 3}, "backbone.stem": {"decay_mult": 0.5}}
    stated = {
        "custom_keys": custom,
        "bias_lr_mult": 2,
        "bias_decay_mult": 0.2,
        "norm_decay_mult": 0.4,
    }
    assert rates(DecayGroupsConstructor, stated, model) == rates(
        DefaultOptimWrapperConstructor, stated, model
    )
    slower = rates(DecayGroupsConstructor, {"custom_keys": {"backbone": {"lr_mult": 0.1}}}, model)
    for name, tensor in model.named_parameters():
        assert slower[name] == (0.1 if name.startswith("backbone") else 1, 2 * (tensor.ndim == 4))


SCHEDULERS = """param_scheduler = [
    dict(type='LinearLR', start_factor=0.1, by_epoch=False, begin=0, end=3),
    dict(type='MultiStepLR', milestones=[1, 3], gamma=0.5),
]
default_hooks = dict(logger=dict(interval=1))"""


def test_a_list_of_schedulers_sets_the_rate_and_resumes_exactly(train, tmp_path):
    assert train(SCHEDULERS, flags=["--epochs", 4], folder="whole") == 0
    log = next(tmp_path.glob("whole/*/vis_data/scalars.json")).read_text().splitlines()
    logged = [row["lr"] for row in map(json.loads, log) if "lr" in row]
    assert logged == pytest.approx(0.01 * np.array([0.1, 0.55, 1] + [0.5] * 6 + [0.25] * 3))
    assert train(SCHEDULERS, flags=["--epochs", 2]) == 0
    assert train(SCHEDULERS, flags=["--epochs", 4, "--resume"]) == 0
    whole, resumed = (weights(tmp_path / name / "last.pth") for name in ("whole", "run"))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


@pytest.mark.parametrize("ranks", [1, 2])
def test_cocos_metric_runs_beside_ours_and_agrees(
    ranks, child_config, train_words, spawn, tmp_path
):
    config = child_config(
        "val_evaluator = dict(type='CocoMetric', proposal_nums=(1, 10, 100))", base="tiny_plus.py"
    )
    words = train_words(tmp_path / "run", "--epochs", 6)
    codes, printed = spawn(["train", config, *words[2:]], ranks)
    assert set(codes) == {0}, printed
    last = metrics(tmp_path / "run")["last"]
    assert last["coco/bbox_mAP_50"] == pytest.approx(last["AP50"], abs=1e-3)
    assert last["AP50"] > 0.005


def test_cocos_metric_takes_only_the_scored_images_labels(train, scenes, capsys):
    def with_file(split):
        path = next((scenes / "annotations").glob(f"*{split}*"))
        line = f"val_evaluator = dict(type='mmdet.CocoMetric', ann_file={str(path)!r})"
        return train(line, flags=["--epochs", 1], folder=split)

    assert (with_file("val"), with_file("train")) == (0, 1)
    assert "does not list the scored images" in capsys.readouterr().err


def test_a_run_that_stops_early_is_finished(train, tmp_path):
    hook = "dict(type='EarlyStoppingHook', monitor='coco/bbox_mAP', patience=2, min_delta=2)"
    for flags in (["--epochs", 9], ["--resume"]):
        assert train(f"custom_hooks = [{hook}]", flags=flags) == 0
        recorded = metrics(tmp_path / "run")
        assert (len(recorded["history"]), recorded["run"]["stopped_early"]) == (3, True)


def stock(name, **changes):
    """The lines that paste an upstream config's model, made narrow or offline by `changes`."""
    cfg = Config.fromfile(name)
    cfg.merge_from_dict({f"model.{key.replace('__', '.')}": v for key, v in changes.items()})
    return f"model = dict(_delete_=True, **{cfg.to_dict()['model']!r})"


def upstream_config(package, pattern):
    return str(next(files(package).glob(f".mim/configs/{pattern}")))


OFFLINE = {"backbone__init_cfg": None}
R18 = {**OFFLINE, "backbone__depth": 18, "neck__in_channels": [64, 128, 256, 512]}


@pytest.mark.parametrize(
    ("package", "pattern", "changes"),
    [
        ("mmyolo", "rtmdet/rtmdet_tiny_syncbn_fast_8xb32*", OFFLINE),
        ("mmyolo", "yolov5/yolov5_n-v61_syncbn_fast_8xb16-300e_coco.py", {}),
        ("mmyolo", "yolov8/yolov8_n_syncbn_fast_8xb16*", {}),
        ("mmyolo", "yolox/yolox_nano_fast_8xb8*", {}),
        ("mmdet", "rtmdet/rtmdet_tiny_8xb32*", OFFLINE),
        ("mmdet", "gfl/gfl_r50_fpn_1x*", R18),
    ],
)
def test_a_stock_model_trains_as_pasted_and_opens_alone(package, pattern, changes, train, tmp_path):
    flags = ["--epochs", 1, "--imgsz", 64]
    assert train(stock(upstream_config(package, pattern), **changes), flags=flags) == 0
    model, card = load_model(tmp_path / "run/last.pth")
    assert model.num_classes == len(card.classes) == 3
    assert metrics(tmp_path / "run")["history"][0]["loss"] > 0


@pytest.mark.parametrize(
    ("package", "pattern"),
    [
        ("mmdet", "faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py"),
        ("mmdet", "detr/detr_r18*"),
        ("mmyolo", "yolov5/ins_seg/yolov5_ins_n*"),
    ],
)
def test_other_kinds_of_model_are_refused(package, pattern, train, capsys):
    assert train(stock(upstream_config(package, pattern))) == 1
    assert "one-stage detectors of boxes" in capsys.readouterr().err


def test_pretrained_weights_that_do_not_load_are_named(train, monkeypatch, capsys):
    def offline(*args, **kwargs):
        raise URLError("no network")

    monkeypatch.setattr("mmengine.runner.checkpoint.load_url", offline)
    assert train(stock(upstream_config("mmyolo", "rtmdet/rtmdet_tiny_syncbn_fast_8xb32*"))) == 1
    assert "init_cfg=None" in capsys.readouterr().err


def test_the_shipped_rtmdet_computes_what_mmyolos_does():
    stock_model = Config.fromfile(
        upstream_config("mmyolo", "rtmdet/rtmdet_tiny_syncbn_fast_8xb32*")
    ).model
    ours = build_detector(model_settings(load_config("rtmdet_tiny_simd"), 80)).eval()
    with DefaultScope.overwrite_default_scope("mmyolo"):
        theirs = MODELS.build(stock_model).eval()
    theirs.load_state_dict(ours.state_dict())
    rgb = torch.randint(256, (1, 3, 64, 64), dtype=torch.uint8)
    inputs = theirs.data_preprocessor({"inputs": list(rgb.flip(1))})["inputs"]
    torch.testing.assert_close(ours.data_preprocessor.normalise(rgb), inputs)
    torch.testing.assert_close(ours(inputs, mode="tensor"), theirs(inputs, mode="tensor"))
    assert [m.eps for m in ours.modules() if hasattr(m, "eps")] == [
        m.eps for m in theirs.modules() if hasattr(m, "eps")
    ]


def test_each_kind_of_box_takes_only_its_own_nms_threshold(train, harbours, tmp_path, capsys):
    rotated = ["--data", harbours, "--boxes", "rotated", "--epochs", 1]
    assert train(base="tiny_plus.py", flags=rotated) == 0
    words = ["test", str(tmp_path / "run/last.pth"), "--cfg-options"]
    assert main([*words, "model.test_cfg.nms.rotated_iou_threshold=0.1"]) == 0
    assert main([*words, "model.test_cfg.nms.iou_threshold=0.1"]) == 1
    assert train(settings={"model.test_cfg.nms.rotated_iou_threshold": 0.1}, folder="b") == 1
    printed = capsys.readouterr().err
    assert "no effect on rotated boxes" in printed and "no effect on upright boxes" in printed


def test_a_requeued_job_starts_from_its_configs_load_from(train, finished, tmp_path):
    line = f"load_from = {str(finished / 'last.pth')!r}"
    for epochs in (1, 2):
        assert train(line, flags=["--resume", "--epochs", epochs, "--seed", 5]) == 0
        assert len(metrics(tmp_path / "run")["history"]) == epochs


def test_the_docs_example_is_a_stock_rtmdet(tmp_path):
    page = (Path(__file__).parents[2] / "docs/openmmlab.md").read_text()
    (tmp_path / "mine.py").write_text(page.split("# my_rtmdet.py")[1].split("```")[0])
    pasted, shipped = (
        build_detector(model_settings(load_config(name))).state_dict()
        for name in (tmp_path / "mine.py", "rtmdet_tiny_simd")
    )
    assert {n: t.shape for n, t in pasted.items()} == {n: t.shape for n, t in shipped.items()}


def test_a_pasted_schedule_trains(train, tmp_path):
    pasted = [
        "train_cfg = dict(_delete_=True, type='EpochBasedTrainLoop', max_epochs=2, val_interval=2)",
        "val_cfg, test_cfg = dict(type='ValLoop'), dict(type='TestLoop')",
        "optim_wrapper = dict(_delete_=True, type='OptimWrapper', optimizer=dict(type='AdamW', "
        "lr=0.004, weight_decay=0.05), paramwise_cfg=dict(norm_decay_mult=0, "
        "bypass_duplicate=True))",
        "param_scheduler = [dict(type='CosineAnnealingLR', T_max=2, convert_to_iter_based=True)]",
    ]
    assert train(*pasted) == 0
    assert ["AP" in row for row in metrics(tmp_path / "run")["history"]] == [False, True]


def test_tensorboard_gets_the_scores_and_a_missing_one_is_named(
    child_config, scenes, tmp_path, monkeypatch, capsys
):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    config = child_config("visualizer = dict(vis_backends=[dict(type='TensorboardVisBackend')])")
    words = ["train", config, "--data", scenes, "--epochs", 1, "--work-dir", tmp_path / "run"]
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "tensorboard", None)
        assert main([str(word) for word in words]) == 1
    assert "pip install tensorboard" in capsys.readouterr().err

    assert main([str(word) for word in words]) == 0
    (events,) = (tmp_path / "run").rglob("events.out.*")
    assert {"loss", "AP50"} <= set(EventAccumulator(str(events)).Reload().Tags()["scalars"])
