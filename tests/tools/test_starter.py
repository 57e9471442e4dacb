import importlib
from pathlib import Path

import pytest
import timm
import torch
from mmyolo.registry import MODELS

import mmrs
from mmrs.models import build_detector
from mmrs.models.checkpoints import read_checkpoint
from mmrs.settings import load_config, model_settings

LABELS = {"bboxes_labels": torch.tensor([[0, 1, 10, 12, 30, 40.0]])}


STARTER = Path(__file__).parents[2] / "tools" / "starter"


@pytest.fixture(scope="module")
def distilling():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(STARTER)
        yield importlib.import_module("distilling")
    for name in ("DistillingDetector", "DegradingPreprocessor"):
        del MODELS.module_dict[name]


@pytest.fixture
def student(distilling, fixtures, monkeypatch):
    monkeypatch.setattr(
        "distilling.create_timm_model",
        lambda name, weights, **options: timm.create_model(name, depth=1, **options),
    )
    torch.manual_seed(0)
    distilling = {"type": "DistillingDetector", "teacher": "vit_tiny_patch16_224"}
    distilling |= {"channels": (32 + 64, 192), "teacher_size": 64, "taught_share": 0.5}
    return build_detector(
        model_settings(load_config(fixtures / "tiny_plus.py", {"model": distilling}))
    )


def test_the_backbone_learns_the_teachers_features_and_the_teacher_is_not_stored(student, fixtures):
    inputs, losses = torch.rand(2, 3, 64, 64), []
    optimizer = torch.optim.Adam(student.parameters(), 0.01)
    for _ in range(12):
        optimizer.zero_grad()
        losses.append(student.loss(inputs, LABELS)["loss_distilling"])
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.6 * losses[0]
    assert next(student.backbone.parameters()).grad.abs().sum() > 0
    plain = build_detector(model_settings(load_config(fixtures / "tiny_plus.py")))
    missing, extra = plain.load_state_dict(student.state_dict(), strict=False)
    assert not missing and {name.split(".")[0] for name in extra} == {"projector"}
    torch.testing.assert_close(
        plain.loss(inputs, LABELS)["loss_bbox"], student.loss(inputs, LABELS)["loss_bbox"]
    )


def test_degrading_changes_some_training_images_and_repeats_by_epoch(distilling):
    pixels = torch.randint(256, (16, 3, 32, 32), dtype=torch.uint8)
    preprocessor = distilling.DegradingPreprocessor()

    def first_batch(epoch, training=True):
        preprocessor.set_epoch(epoch, 9)
        return preprocessor({"inputs": pixels}, training)["inputs"]

    assert first_batch(1, training=False).equal(pixels / 255)
    assert 4 < (first_batch(1) != pixels / 255).flatten(1).any(1).sum() < 16
    assert first_batch(1).equal(first_batch(1)) and not first_batch(1).equal(first_batch(2))


def test_a_stored_run_of_the_second_stage_opens_without_these_parts(
    distilling, fixtures, scenes, tmp_path, monkeypatch
):
    plain, model = fixtures / "format2" / "tuned" / "last.pth", tmp_path / "distilled.pth"
    content = torch.load(plain)
    theirs = load_config(STARTER / "overhead_distilled.py").model.to_dict()
    own = ("type", "teacher", "channels", "distilling_weight", "data_preprocessor")
    content["card"]["model"] |= {key: theirs[key] for key in own}
    content["state_dict"]["projector.0.weight"] = torch.ones(1)
    torch.save(content, model)
    assert "projector.0.weight" in read_checkpoint(model).state_dict

    monkeypatch.delitem(MODELS.module_dict, "DistillingDetector")
    image = next((scenes / "images" / "test").iterdir())
    found, expected = (mmrs.Detector(each, score_thr=0.01)(image) for each in (model, plain))
    assert len(found) and found.boxes.tolist() == expected.boxes.tolist()
