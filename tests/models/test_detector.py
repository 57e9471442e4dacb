"""What the detector promises for every kind of head."""

import copy
from functools import cache
from pathlib import Path

import mmdet
import mmyolo
import pytest
import torch
from mmdet.structures import DetDataSample
from mmengine import Config
from mmengine.structures import InstanceData
from mmyolo.registry import MODELS

from mmrs.errors import UserError
from mmrs.models.preprocessor import MultiScalePreprocessor

YOLO_HEADS = ["mhldet", "yolov5_n", "yolov6_n", "yolov8_n", "yolov10_s", "yolox_s", "picodet_m"]
MMDET_HEADS = ["fcos_r50_scratch", "retinanet_r50_scratch", "tood_r50_scratch"]
TARGETS = torch.tensor([[0, 0, 3, 5, 29, 35], [0, 1, 30, 21, 61, 60], [1, 1, 2, 3, 62, 58.0]])


@pytest.fixture(scope="module")
def fresh(build, small_resnet):
    """Copies of each SIMD config's model, at the start of a run."""

    @cache
    def initialised(name):
        model = build(f"{name}_simd", small_resnet if "r50" in name else {})
        model.bbox_head.init_weights()
        return model

    def copied(name):
        model = copy.deepcopy(initialised(name))
        model.set_epoch(0, 300)
        return model

    return copied


def total_loss(model, x, targets):
    return model.parse_losses(model(x, {"bboxes_labels": targets}, mode="loss"))[0]


def rounded(outputs, dtype):
    """The outputs as bfloat16 would round them, in `dtype`."""
    if isinstance(outputs, torch.Tensor):
        return outputs.detach().bfloat16().to(dtype)
    return type(outputs)(rounded(each, dtype) for each in outputs)


@pytest.mark.parametrize("name", YOLO_HEADS + MMDET_HEADS)
@pytest.mark.slow
def test_batches_without_objects_still_reach_every_parameter(fresh, name):
    """DistributedDataParallel waits for a gradient of each."""
    model, x = fresh(name), torch.rand(2, 3, 64, 64)
    model.set_epoch(299, 300)
    loss = total_loss(model, x, TARGETS[:0])
    loss.backward()
    assert 0 < loss < torch.inf
    assert all(parameter.grad is not None for parameter in model.parameters())


@pytest.mark.parametrize("name", YOLO_HEADS + MMDET_HEADS)
def test_loss_and_decoding_run_in_fp32_under_autocast(fresh, name):
    model, x = fresh(name), torch.rand(2, 3, 64, 64)
    model.set_epoch(299, 300)
    model.test_cfg.update(score_thr=0, max_per_img=20)
    with torch.no_grad():
        outputs = {training: model.train(training)(x) for training in (True, False)}

    def run(dtype):
        model._forward = lambda _: rounded(outputs[model.training], dtype)
        with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
            found = model.eval().detect(x)[0]
            return total_loss(model.train(), x, TARGETS), found.bboxes, found.scores

    torch.testing.assert_close(run(torch.bfloat16), run(torch.float32), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["yolov8_n", "tood_r50_scratch"])
def test_boxes_that_the_network_itself_decodes_are_not_rounded(fresh, name):
    with torch.no_grad(), torch.autocast("cpu"):
        boxes = fresh(name).eval()(torch.rand(1, 3, 32, 32))[1][0]
    assert not boxes.equal(boxes.bfloat16().float())


@pytest.mark.parametrize("name", ["mhldet", "scm_yolo", "yolov10_s", "picodet_m"])
@torch.no_grad()
def test_an_images_output_does_not_depend_on_its_batch(fresh, name):
    model, x = (
        fresh(name),
        torch.rand(3, 3, 64, 64) * torch.tensor([1, 0.2, 3])[:, None, None, None],
    )
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0  # so that activations keep their scale in eval mode
    model(x)
    model.double().eval()
    together, alone = model.decode(x.double()), model.decode(x[:1].double())
    torch.testing.assert_close([each[:1] for each in together], list(alone))
    assert not together[0][1].allclose(together[0][0])


@pytest.mark.parametrize(
    ("name", "stock_config"),
    [
        ("yolov5_n", "yolov5/yolov5_n-v61_syncbn_fast_8xb16-300e_coco.py"),
        ("yolov6_n", "yolov6/yolov6_v3_n_syncbn_fast_8xb32-300e_coco.py"),
        ("yolov7_tiny", "yolov7/yolov7_tiny_syncbn_fast_8x16b-300e_coco.py"),
        ("yolov8_n", "yolov8/yolov8_n_syncbn_fast_8xb16-500e_coco.py"),
        ("yolox_s", "yolox/yolox_s_fast_8xb8-300e_coco.py"),
    ],
)
@torch.no_grad()
@pytest.mark.slow
def test_baselines_take_mmyolos_weights_and_give_its_results(build, name, stock_config):
    settings = Config.fromfile(Path(mmyolo.__file__).parent / ".mim/configs" / stock_config).model
    settings.test_cfg.update(yolox_style=False, max_per_img=20, nms_pre=2000)
    stock = MODELS.build(settings)
    for weight in (p for n, p in stock.bbox_head.named_parameters() if "cls_pred" in n):
        weight.add_(torch.randn_like(weight), alpha=0.01)  # or all of YOLOv6's scores tie
    ours = build(f"{name}_simd", {"num_classes": 80})
    ours.test_cfg.update(max_per_img=20)
    assert not ours.load_state_dict(stock.state_dict(), strict=False).unexpected_keys
    if hasattr(ours.bbox_head, "anchors"):
        ours.bbox_head.set_anchors(settings.bbox_head.prior_generator.base_sizes)
    x, metas = torch.rand(2, 3, 128, 128), [{"batch_input_shape": (128, 128)}] * 2

    # What mmyolo's configs assume: an input of 640 for objectness, and YOLOv6's batch of 32.
    factors = {"loss_obj": (128 / 640) ** 2} if hasattr(ours.bbox_head, "anchors") else {}
    for epoch in (0, 10):
        ours.set_epoch(epoch, 300)
        losses = ours(x, {"bboxes_labels": TARGETS}, mode="loss")
        expected = stock(x, {"bboxes_labels": TARGETS.clone(), "img_metas": metas}, mode="loss")
        for key, value in expected.items():
            value = value.item() * factors.get(key, 2 / 32 if name == "yolov6_n" else 1)
            assert losses[key].item() == pytest.approx(value, rel=1e-3), key

    def predict(model):
        resized = dict(ori_shape=(200, 256), scale_factor=(0.5, 0.5), pad_param=(14, 14, 0, 0))
        samples = [DetDataSample(metainfo=resized) for _ in x]
        found = model(x, samples, mode="predict")[1].pred_instances
        found = found[(found.bboxes[:, 2:] > found.bboxes[:, :2]).all(1)][:3]
        return found.bboxes, found.scores, found.labels

    for model in (ours, stock):
        # BatchNorm stays in training mode, where an untrained network's scores do not all tie.
        model.bbox_head.head_module.training = False
    torch.testing.assert_close(predict(ours), predict(stock), rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize(
    ("name", "stock_config"),
    [
        ("fcos", "fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py"),
        ("retinanet", "retinanet/retinanet_r50_fpn_1x_coco.py"),
        ("tood", "tood/tood_r50_fpn_1x_coco.py"),
    ],
)
@torch.no_grad()
def test_resnet_baselines_give_mmdets_results(fresh, small_resnet, name, stock_config):
    cfg = Config.fromfile(Path(mmdet.__file__).parent / ".mim/configs" / stock_config)
    cfg.merge_from_dict(small_resnet | {"model.bbox_head.num_classes": 15})
    cfg.model.backbone.update(style="pytorch", frozen_stages=-1, norm_eval=False)
    ours, stock = fresh(f"{name}_r50_scratch"), MODELS.build(dict(cfg.model, _scope_="mmdet"))
    stock.load_state_dict(ours.state_dict())
    x, shapes = torch.rand(2, 3, 64, 64), dict(img_shape=(64, 64), pad_shape=(64, 64))
    samples = [DetDataSample(metainfo=shapes) for _ in x]
    for sample, rows in zip(samples, (TARGETS[:2], TARGETS[2:]), strict=True):
        sample.gt_instances = InstanceData(bboxes=rows[:, 2:], labels=rows[:, 1].long())
    for epoch in (0, 10):
        ours.set_epoch(epoch, 36)
        torch.testing.assert_close(ours(x, samples, mode="loss"), stock(x, samples, mode="loss"))

    for model in (ours, stock):
        model.test_cfg.update(score_thr=0.001, max_per_img=20)
    found, expected = ours.detect(x)[0], stock.predict(x, samples, False)[0].pred_instances
    torch.testing.assert_close(found.scores, expected.scores)
    torch.testing.assert_close(found.bboxes, expected.bboxes.clamp(0, 64))
    assert len(found) == 20


@torch.no_grad()
def test_mmdets_samples_give_the_same_loss_as_rows(fresh):
    model, pixels = fresh("yolov5_n"), torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8)
    samples = [
        DetDataSample(gt_instances=InstanceData(bboxes=rows[:, 2:], labels=rows[:, 1].long()))
        for rows in (TARGETS[:2], TARGETS[2:])
    ]
    batch = model.data_preprocessor({"inputs": list(pixels), "data_samples": samples}, True)
    expected = model(pixels / 255, {"bboxes_labels": TARGETS}, mode="loss")
    torch.testing.assert_close(model(**batch, mode="loss"), expected)


def test_a_size_that_the_network_cannot_take_is_refused(fresh):
    with pytest.raises(UserError, match="multiple of 64, and 96 x 96"):
        fresh("yolov5_n6").detect(torch.zeros(1, 3, 96, 96))


@torch.no_grad()
def test_yolox_adds_its_l1_loss_at_any_epoch_after_the_switch(fresh):
    model, x = fresh("yolox_s"), torch.rand(2, 3, 64, 64)
    for epoch, max_epochs, expected in [(290, 300, True), (284, 300, False), (19, 20, True)]:
        model.set_epoch(epoch, max_epochs)
        assert ("loss_bbox_aux" in model(x, {"bboxes_labels": TARGETS}, mode="loss")) == expected


def test_multi_scale_sizes_follow_the_input_and_repeat_after_resuming():
    def sizes(preprocessor, epoch):
        preprocessor.set_epoch(epoch, 10)
        for _ in range(60):
            batch = {
                "inputs": torch.zeros(1, 3, 128, 128),
                "data_samples": {"bboxes_labels": TARGETS},
            }
            resized = preprocessor(batch, training=True)
            size, rows = resized["inputs"].shape[-1], resized["data_samples"]["bboxes_labels"]
            torch.testing.assert_close(rows, TARGETS * torch.tensor([1, 1, *[size / 128] * 4]))
            assert preprocessor(batch)["inputs"].shape[-1] == 128
            yield size

    unbroken, resumed = (MultiScalePreprocessor((0.75, 1.25), interval=2) for _ in range(2))
    first, second = list(sizes(unbroken, 0)), list(sizes(unbroken, 1))
    assert set(first) == {96, 128, 160}
    assert first[::2] == first[1::2]
    assert first != second == list(sizes(resumed, 1))


def test_yolov10s_second_head_starts_as_a_copy_and_does_not_train_the_network(fresh):
    model, x = fresh("yolov10_s"), torch.rand(2, 3, 64, 64)
    many, one = model(x)
    torch.testing.assert_close(one, many)
    head, metas = model.bbox_head.one_to_one, [{}] * 2
    sum(head.loss_by_feat(*one, TARGETS.clone(), metas).values()).backward()
    trained = {name for name, parameter in model.named_parameters() if parameter.grad is not None}
    assert trained == {f"bbox_head.one_to_one.{name}" for name, _ in head.named_parameters()}
    assert (head.assigner.topk, model.bbox_head.assigner.topk) == (1, 10)

    with torch.no_grad():
        before = model.eval().decode(x)
        model.bbox_head.head_module.cls_preds[0][-1].bias += 1
        torch.testing.assert_close(model.decode(x), before)


@pytest.mark.parametrize(
    ("name", "misses"), [("mhldet", 1), ("yolov8_n", 1), ("fcos_r50_scratch", 1), ("yolox_s", 0)]
)
def test_boxes_too_small_to_match_are_counted(fresh, name, misses):
    assert fresh(name).count_unmatched([[2, 2], [30, 20]]) == misses


@pytest.mark.parametrize("name", [*YOLO_HEADS, *MMDET_HEADS, "mhldet_plus"])
@pytest.mark.parametrize(("factor", "epoch"), [(torch.nan, 0), (torch.inf, 299), (-1e30, 299)])
@pytest.mark.slow
def test_a_diverged_network_gives_a_loss_and_no_crash(fresh, name, factor, epoch):
    model, x = fresh(name), torch.rand(2, 3, 64, 64)
    model.set_epoch(epoch, 300)
    model.neck.register_forward_hook(lambda _, __, maps: [level * factor for level in maps])
    with torch.no_grad():
        loss = total_loss(model, x, TARGETS)
    assert abs(factor) < torch.inf or not loss.isfinite()


def test_voting_moves_the_boxes_that_an_mmdet_heads_nms_keeps_and_nothing_else(fresh):
    torch.manual_seed(0)
    model, x = fresh("retinanet_r50_scratch").eval(), torch.rand(1, 3, 64, 64)
    # An untrained network's own outputs are too alike, or too wild, to vote on.
    features = model._forward(x)
    outputs = tuple([torch.randn_like(level) / 4 for level in part] for part in features)
    model._forward = lambda _: outputs
    model.test_cfg.update(score_thr=0, max_per_img=20, nms_pre=3000)
    (plain,) = model.detect(x)
    model.test_cfg.nms["vote_iou"] = 0.2
    (voted,) = model.detect(x)
    assert len(plain) >= 20 and voted.scores.equal(plain.scores)
    assert not voted.bboxes.allclose(plain.bboxes, atol=0.1)
