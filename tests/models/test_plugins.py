"""The mistakes that a first block of one's own meets get a message, and no traceback."""

import pytest

from mmrs.cli import main


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("backbone=dict(plugins=[dict(cfg=dict(type='Gait'))])", "registered as 'Gait'"),
        (
            "backbone=dict(plugins=[dict(cfg=dict(type='SimAM'), stages=(True, False, True))])",
            "4 stages, and has 3 values",
        ),
        ("neck=dict(type='Nek')", "Nek is not in the"),
    ],
)
def test_info_names_the_mistake(model, message, tmp_path, capsys):
    config = tmp_path / "mine.py"
    config.write_text(f"_base_ = 'mmrs::baselines/yolov5_n_simd.py'\nmodel = dict({model})")
    assert main(["info", str(config)]) == 1
    assert message in capsys.readouterr().err
