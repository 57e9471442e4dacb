"""Every shipped config builds, has the specified size, trains and predicts."""

import json

import pytest
import torch
from mmyolo.models import RepVGGBlock

from mmrs.models import build_detector
from mmrs.settings import load_config, model_settings, shipped_configs

pytestmark = pytest.mark.slow

# Trainable parameters. The ResNet rows leave out their frozen layers, as the paper does.
PARAMETERS = {
    "mhldet_simd": 5_283_848,
    "mhldet_ucas_aod": 5_248_670,
    "mhldet_simam_simd": 6_052_872,
    "mhldet_vnfe_simd": 4_963_080,
    "mhldet_sppe_simd": 6_331_912,
    "mhldet_cacl_simd": 6_094_600,
    "mhldet_simam_vnfe_simd": 4_963_080,
    "mhldet_simam_vnfe_sppe_simd": 5_242_120,
    "scm_yolo_aitod": 7_895_192,
    "scm_yolo_simd": 7_909_367,
    "scm_yolo_plain_aitod": 5_407_413,
    "scm_yolo_spid_aitod": 5_725_365,
    "scm_yolo_cbcc_aitod": 5_445_630,
    "scm_yolo_magi_aitod": 7_539_023,
    "scm_yolo_spid_cbcc_aitod": 5_763_582,
    "scm_yolo_spid_magi_aitod": 7_856_975,
    "scm_yolo_cbcc_magi_aitod": 7_577_240,
    "scm_yolo_lite_aitod": pytest.approx(6_032_000, abs=500),
    "yolov5_n_simd": 1_784_212,
    "yolov5_n6_simd": 3_121_360,
    "yolov5_s_simd": 7_060_084,
    "yolov5_s_aitod": 7_041_205,
    "yolov6_n_simd": 5_043_481,
    "yolov6_s_simd": 20_118_009,
    "yolov7_tiny_simd": 6_052_872,
    "yolov7_tiny_coco_anchors_simd": 6_052_872,
    "yolov8_n_simd": 3_013_757,
    "yolov8_s_simd": 11_141_389,
    "yolov8_s_aitod": 11_138_680,
    "yolov10_s_simd": 8_077_946,
    "yolov10_s_aitod": 8_072_528,
    "yolox_s_simd": 8_943_100,
    "spd_yolo_simd": 8_596_084,
    "spd_yolo_aitod": 8_577_205,
    "picodet_m_simd": 3_431_776,
    "fcos_r50_simd": 31_869_977,
    "retinanet_r50_simd": 36_394_923,
    "tood_r50_simd": 31_825_325,
}
DEPLOYED_PARAMETERS = {"yolov6_n_simd": 4_634_457, "yolov6_s_simd": 18_512_505}
SIZE = 64
TARGETS = torch.tensor([[0, 0, 3, 5, 29, 35], [0, 1, 30, 21, 61, 60], [1, 1, 2, 3, 62, 58.0]])


def count(model):
    return sum(p.numel() for p in model.parameters() if p.requires_grad)


def test_every_specified_row_is_shipped():
    assert set(PARAMETERS) <= set(shipped_configs())


@pytest.mark.parametrize("name", shipped_configs())
def test_config_builds_trains_and_predicts(name):
    cfg = load_config(name)
    settings = json.dumps(cfg.model.to_dict())  # a checkpoint stores it as plain data
    model = build_detector(model_settings(cfg)).to(memory_format=torch.channels_last)
    assert json.dumps(cfg.model.to_dict()) == settings
    if name in PARAMETERS:
        assert count(model) == PARAMETERS[name]
    model.bbox_head.init_weights()

    pixels = torch.randint(256, (2, SIZE, SIZE, 3), dtype=torch.uint8).permute(0, 3, 1, 2)
    targets = TARGETS[:, [0, 1, 2, 3, 4, 3, 4, 5, 2, 5]] if cfg.get("boxes") else TARGETS.clone()
    targets[:, 1] %= cfg.num_classes
    given = {"inputs": pixels.clone(), "data_samples": {"bboxes_labels": targets.clone()}}
    model.set_epoch(0, 300)
    losses = model(**model.train().data_preprocessor(given, training=True), mode="loss")
    loss, _ = model.parse_losses(losses)
    loss.backward()
    assert 0 < loss < torch.inf
    for key, parameter in model.named_parameters():
        assert not parameter.requires_grad or parameter.grad.sum().isfinite(), key
    assert given["inputs"].equal(pixels)
    assert given["data_samples"]["bboxes_labels"].equal(targets)

    model.test_cfg.update(score_thr=0, max_per_img=7)
    (found,) = model.eval().detect(model.data_preprocessor.normalise(pixels[:1]))
    assert found.bboxes.shape == (max(7, (found.scores >= 0.25).sum()), 4)
    assert ((found.bboxes >= 0) & (found.bboxes <= SIZE)).all()
    assert found.scores.equal(found.scores.sort(descending=True).values)
    assert set(found.labels.tolist()) <= set(range(cfg.num_classes))

    if name in DEPLOYED_PARAMETERS:
        for block in [m for m in model.modules() if isinstance(m, RepVGGBlock)]:
            block.switch_to_deploy()
        assert sum(p.numel() for p in model.parameters()) == DEPLOYED_PARAMETERS[name]


@pytest.mark.parametrize("dataset", ["simd", "ucas_aod", "aitod"])
def test_models_share_one_test_setting_for_each_dataset(dataset):
    names = [name for name in shipped_configs() if name.endswith(dataset)]
    settings = [model_settings(load_config(name)).test_cfg for name in names]
    limit = 3000 if dataset == "aitod" else 300
    assert {(each.score_thr, each.max_per_img) for each in settings} == {(0.001, limit)}
