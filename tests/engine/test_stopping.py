"""A config's mistakes are told by where they arise, whatever their wording."""

import pytest
import torch
from mmengine import Registry

import mmrs
from mmrs.engine.stopping import naming_bad_settings


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model.backbone.simamm": True}, "does not fit.*simamm"),
        ({"model.neck.type": "Absent"}, "does not fit.*Absent"),
        ({"train_cfg.ema.windw": 0.1}, "does not fit.*windw"),
        ({"randomness.sead": 1}, "does not fit.*sead"),
        ({"optim_wrapper.clip_grad": {"_delete_": True, "norm": 1}}, "does not fit.*norm"),
        ({"model.bbox_head.head_module.in_channels": [8, 8, 16, 16]}, "parts may not fit"),
        ({"img_scale": 32, "train_dataloader.batch_size": 1}, "too small for BatchNorm"),
        ({"speed.renderer": "gl"}, "speed.renderer must be auto, opencv or torch, not 'gl'"),
        ({"train_cfg.batch_norm": "fixed"}, "must be recomputed, averaged, frozen or None"),
    ],
)
def test_a_mistake_is_named(fixtures, scenes, tmp_path, options, cause):
    with pytest.raises(mmrs.UserError, match=cause):
        mmrs.train(fixtures / "tiny_plus.py", data=scenes, work_dir=tmp_path, cfg_options=options)


@pytest.mark.parametrize(
    "error",
    [
        TypeError("got an unexpected keyword argument 'x'"),
        KeyError("not in the model registry. "),
        RuntimeError("Sizes of tensors must match"),
        ValueError("Expected more than 1 value per channel"),
    ],
)
def test_an_error_in_a_users_module_keeps_its_traceback_whatever_it_says(error):
    class Own(torch.nn.Module):
        def forward(self):
            raise error

    with pytest.raises(type(error)), naming_bad_settings():
        Own()()


def test_a_call_that_a_users_constructor_gets_wrong_keeps_its_traceback():
    registry = Registry("own")

    @registry.register_module()
    class Own:
        def __init__(self):
            abs(*[1, 2])

    with pytest.raises(TypeError, match="exactly one argument"), naming_bad_settings():
        registry.build({"type": "Own"})
