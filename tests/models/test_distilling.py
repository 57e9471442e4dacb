import pytest
import timm
import torch

from mmrs.models import build_detector
from mmrs.models.preprocessor import DegradingPreprocessor
from mmrs.settings import load_config, model_settings

LABELS = {"bboxes_labels": torch.tensor([[0, 1, 10, 12, 30, 40.0]])}


@pytest.fixture
def student(fixtures, monkeypatch):
    monkeypatch.setattr(
        "mmrs.models.distilling.create_timm_model",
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


def test_degrading_changes_some_training_images_and_repeats_by_epoch():
    pixels = torch.randint(256, (16, 3, 32, 32), dtype=torch.uint8)
    preprocessor = DegradingPreprocessor()

    def first_batch(epoch, training=True):
        preprocessor.set_epoch(epoch, 9)
        return preprocessor({"inputs": pixels}, training)["inputs"]

    assert first_batch(1, training=False).equal(pixels / 255)
    assert 4 < (first_batch(1) != pixels / 255).flatten(1).any(1).sum() < 16
    assert first_batch(1).equal(first_batch(1)) and not first_batch(1).equal(first_batch(2))
