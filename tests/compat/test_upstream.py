import subprocess
import sys

import pytest
import torch
from mmcv import ops
from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss
from mmengine import Config
from torch.nn import functional as F


def python(program, folder):
    return subprocess.run(
        [sys.executable, "-c", program], cwd=folder, capture_output=True, text=True
    )


def test_nms_keeps_the_best_of_each_cluster():
    boxes = torch.tensor([[0, 0, 10, 10], [1, 0, 11, 10], [20, 20, 30, 30.0]])
    assert ops.nms(boxes, torch.tensor([0.5, 0.9, 0.7]), 0.5)[1].tolist() == [1, 2]


def test_a_deformable_convolution_with_whole_offsets_is_a_shifted_convolution():
    torch.manual_seed(0)
    image, weight = torch.randn(2, 4, 7, 7), torch.randn(4, 1, 3, 3, requires_grad=True)
    down = torch.tensor([1.0, 0.0]).repeat(4 * 9).view(1, -1, 1, 1).expand(2, -1, 5, 5)
    ours = ops.deform_conv2d(image, down, weight, 1, 0, 1, 4, 4)
    expected = F.conv2d(F.pad(image, (0, 0, -1, 1)), weight, groups=4)
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), weight) for y in (ours, expected)))


def test_focal_loss_equals_mmdets_python_form():
    logits, labels = torch.linspace(-4, 4, 12).view(4, 3), torch.tensor([0, 2, 3, 1])
    expected = py_sigmoid_focal_loss(logits, F.one_hot(labels, 4)[:, :3], reduction="none")
    torch.testing.assert_close(
        ops.sigmoid_focal_loss(logits, labels, 2.0, 0.25, None, "none"), expected
    )


def test_any_other_operator_says_what_it_needs():
    with pytest.raises(NotImplementedError, match="compiled mmcv"):
        ops.roi_align(torch.zeros(1, 1, 4, 4), torch.zeros(1, 5), 2)


@pytest.mark.parametrize(
    ("base", "detector"),
    [
        ("mmyolo::yolov7/yolov7_tiny_syncbn_fast_8x16b-300e_coco.py", "YOLODetector"),
        ("mmrs::mhldet/mhldet_simd.py", "OneStageDetector"),
    ],
)
def test_a_config_inherits_from_a_package(base, detector, monkeypatch):
    monkeypatch.setitem(sys.modules, "pkg_resources", None)
    assert Config.fromstring(f"_base_ = {base!r}", ".py").model.type == detector


@pytest.mark.slow
def test_importing_mmrs_is_light_yet_registers_its_models(tmp_path):
    program = """
import sys, mmrs.cli
mmrs.cli.build_parser().format_help()
assert not {"torch", "mmengine", "cv2", "numpy"} & set(sys.modules)
from mmyolo.registry import MODELS
print(MODELS.get("SimAM").__module__)
"""
    result = python(program, tmp_path)
    assert result.stdout.startswith("mmrs.models."), result.stderr


def test_a_missing_libgl_names_the_fix(tmp_path):
    (tmp_path / "cv2.py").write_text(
        "raise ImportError('libGL.so.1: cannot open shared object file')"
    )
    result = python("import mmrs.cli; exit(mmrs.cli.main(['data', 'check', '.']))", tmp_path)
    assert result.returncode == 1
    assert "opencv-python-headless" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_first_start_writes_no_cache_that_another_rank_could_read_half_of(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    result = python("import mmrs, yapf; print(yapf.yapf_api.FormatCode('a=1')[0])", tmp_path)
    assert result.stdout.strip() == "a = 1", result.stderr
    assert not list(tmp_path.rglob("*.pickle"))


@pytest.mark.parametrize(("compiled", "is_used"), [("2.2.0", False), ("2.0.1", True)])
def test_compiled_operators_are_used_only_with_their_own_release(compiled, is_used, tmp_path):
    (tmp_path / "mmcv").mkdir()
    (tmp_path / "mmcv" / "__init__.py").write_text("__version__ = '2.0.1'")
    (tmp_path / "mmcv" / "_ext.py").write_text("nms = 'compiled'")
    (record := tmp_path / f"mmcv-{compiled}.dist-info").mkdir()
    (record / "METADATA").write_text(f"Name: mmcv\nVersion: {compiled}")
    result = python("import mmrs; from mmcv._ext import nms; print(nms == 'compiled')", tmp_path)
    assert result.stdout.strip() == str(is_used), result.stderr


def test_a_later_mmcv_names_the_fix(tmp_path):
    (tmp_path / "mmcv").mkdir()
    (tmp_path / "mmcv" / "__init__.py").write_text("__version__ = '2.2.0'")
    result = python("import mmrs, mmyolo", tmp_path)
    assert "pip install mmcv-lite==2.0.1" in result.stderr.splitlines()[-1]
