import pytest
from mmengine import Config

from mmrs.errors import UserError
from mmrs.models import build_detector
from mmrs.models.checkpoints import describe_model, unknown_types
from mmrs.settings import (
    config_fingerprint,
    load_config,
    model_settings,
    run_options,
    shipped_configs,
)


def test_a_child_config_and_an_option_both_carry_through(tmp_path):
    child = tmp_path / "child.py"
    child.write_text(
        "_base_ = 'mmrs::mhldet/mhldet_simd.py'\nnum_classes = 2\nimg_scale = (512, 512)"
    )
    for cfg in (
        load_config(child),
        load_config("mhldet_simd", {"num_classes": 2, "img_scale": 512}),
    ):
        assert sum(p.numel() for p in build_detector(model_settings(cfg)).parameters()) == 5_248_670
        assert cfg.img_scale == 512


def test_mmengines_own_loader_gives_a_model_that_builds():
    model = build_detector(Config.fromfile(shipped_configs()["mhldet_simd"]).model)
    assert sum(p.numel() for p in model.parameters()) == 5_283_848


@pytest.mark.parametrize("name", shipped_configs())
@pytest.mark.slow
def test_every_config_scores_as_its_dataset_does_and_opens_without_being_trusted(name):
    cfg = load_config(name)
    test_cfg = model_settings(cfg).test_cfg
    cap = {"aitod": 3000, "dota": 2000}.get(name.rpartition("_")[2], 300)
    assert (test_cfg.score_thr, test_cfg.max_per_img) == (0.001, cap)
    assert not list(unknown_types(describe_model(model_settings(cfg))))


def test_a_derived_setting_is_not_overridden_in_silence(tmp_path):
    in_the_head = {"model.bbox_head.head_module.num_classes": 3}
    assert build_detector(model_settings(load_config("mhldet_simd", in_the_head))).num_classes == 3
    with pytest.raises(UserError, match="the same setting, but their values differ"):
        load_config("mhldet_simd", in_the_head | {"num_classes": 4})


def test_a_wrong_name_gets_suggestions():
    with pytest.raises(UserError, match="mhldet_simd"):
        load_config("mhldet_smid")


def test_the_fingerprint_sees_what_changes_the_weights_and_nothing_else():
    def fingerprint(**flags):
        return config_fingerprint(load_config("mhldet_simd", run_options(**flags)))

    assert fingerprint() == fingerprint(data="elsewhere", work_dir="other", device="cpu", seed=0)
    changed = [{}, {"seed": 1}, {"epochs": 3}, {"imgsz": 64}, {"batch": 2}]
    assert len({fingerprint(**flags) for flags in changed}) == len(changed)
