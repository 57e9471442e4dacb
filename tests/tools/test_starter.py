import pytest
import torch
from mmyolo.registry import MODELS

import mmrs


@pytest.mark.parametrize(
    "settings, layer",
    [
        ({"type": "DistillingDetector", "teacher": "vit", "channels": (1, 2)}, "projector.0"),
        ({"type": "StarterDetector", "kinds_weight": 1, "distilling": {}}, "distilling.projector"),
    ],
)
def test_a_starters_own_run_opens_without_the_parts_that_trained_it(
    settings, layer, fixtures, scenes, tmp_path, monkeypatch
):
    plain, model = fixtures / "format2" / "tuned" / "last.pth", tmp_path / "distilled.pth"
    content = torch.load(plain)
    content["card"]["model"] |= settings
    content["card"]["model"]["data_preprocessor"]["type"] = "SensorPreprocessor"
    content["state_dict"][f"{layer}.weight"] = torch.ones(1)
    torch.save(content, model)

    monkeypatch.delitem(MODELS.module_dict, settings["type"], raising=False)
    image = next((scenes / "images" / "test").iterdir())
    found, expected = (mmrs.Detector(each, score_thr=0.01)(image) for each in (model, plain))
    assert len(found) and found.boxes.tolist() == expected.boxes.tolist()
