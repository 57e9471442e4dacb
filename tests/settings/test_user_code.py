"""Which edits to a user's project make a run another one."""

import sys

import pytest
from mmyolo.registry import MODELS

from mmrs.settings import load_config
from mmrs.settings.user_code import code_changes, user_code

FILES = {
    "own_project/__init__.py": "from . import blocks, losses\n",
    "own_project/blocks.py": '''
from mmyolo.registry import MODELS
from torch import nn
from torch.nn.functional import relu as activate

import own_helpers
from .losses import SHARE

WIDTH = 2

class Base(nn.Module):
    floor = 0.0

@MODELS.register_module(name="OwnGate", force=True)
class Gate(Base):
    """Weighs its channels."""

    def __init__(self, in_channels):
        super().__init__()
        self.inner = MODELS.build(dict(type="OwnInner"))

    def forward(self, x):
        return activate(own_helpers.scaled(x, WIDTH * SHARE))  # a remark

@MODELS.register_module(force=True)
class OwnInner(nn.Module):
    depth = 1

@MODELS.register_module(force=True)
class OwnRival(nn.Module):
    depth = 7

Base.ceiling = 1.0

if __name__ == "__main__":
    print("a self-test")
''',
    "own_project/losses.py": "SHARE = 0.5\nOTHER = 0.25\n",
    "own_helpers.py": "def scaled(x, by): return x * by\ndef shifted(x): return x + 1\n",
    "gate.py": """
_base_ = "mmrs::baselines/yolov5_n_simd.py"
custom_imports = dict(imports=["own_project"])
model = dict(backbone=dict(plugins=[dict(cfg=dict(type="OwnGate"))]))
""",
}


@pytest.fixture
def project(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    yield tmp_path
    for name in [name for name in sys.modules if name.startswith("own_")]:
        del sys.modules[name]
    for name in ("OwnGate", "OwnInner", "OwnRival"):
        MODELS.module_dict.pop(name, None)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("WIDTH * SHARE", "WIDTH / SHARE", "own_project.blocks.Gate"),
        ("floor = 0.0", "floor = 0.1", "own_project.blocks.Base"),
        ("WIDTH = 2", "WIDTH = 3", "own_project.blocks.WIDTH"),
        ("depth = 1", "depth = 2", "own_project.blocks.OwnInner"),
        ("relu as", "gelu as", "own_project.blocks.activate"),
        ("ceiling = 1.0", "ceiling = 2.0", "own_project.blocks (on import)"),
        ("SHARE = 0.5", "SHARE = 0.6", "own_project.losses.SHARE"),
        ("x * by", "x / by", "own_helpers.scaled"),
        ("# a remark", "# another", None),
        ("Weighs its", "Scales its", None),
        ("(x, WIDTH", "(\n    x,  WIDTH", None),
        ("depth = 7", "depth = 8", None),
        ("OTHER = 0.25", "OTHER = 1\ndef added(): pass", None),
        ("x + 1", "x + 2", None),
        ("a self-test", "another", None),
    ],
)
def test_only_an_edit_to_what_the_config_uses_is_a_change(project, old, new, named):
    cfg = load_config(project / "gate.py")
    run = {"user_code": user_code(cfg)}
    (path,) = (project / name for name, text in FILES.items() if old in text)
    path.write_text(path.read_text().replace(old, new))
    expected = [f"the code of {named} has changed"] if named else []
    assert code_changes(run, user_code(cfg)) == expected


def test_a_block_counts_however_it_was_imported_and_no_library_does(project):
    with_imports = user_code(load_config(project / "gate.py"))
    plugins = {"model.backbone.plugins": [{"cfg": {"type": "OwnGate"}}]}
    assert user_code(load_config("yolov5_n_simd", plugins)) == with_imports
    assert all(name.startswith("own_") for name in with_imports)
    assert user_code(load_config("mhldet_simd")) == {}


def test_a_run_from_before_code_was_recorded_is_kept(project):
    assert code_changes({}, user_code(load_config(project / "gate.py"))) == []
