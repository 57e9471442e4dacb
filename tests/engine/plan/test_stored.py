"""What a stored run hands on to a test, to fine-tuning and to its own resumption."""

import json
import shutil
from collections import Counter

import pytest
import torch

import mmrs
from mmrs.engine import Runner
from mmrs.engine.plan.run import plan_run
from mmrs.models import checkpoints
from mmrs.settings import loading, run_options

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("brief_ending")]
NARROW = {
    "model.backbone.widen_factor": 0.125,
    "model.neck.widen_factor": 0.125,
    "model.bbox_head.head_module.in_channels": [8, 8, 16, 32],
    "model.backbone.simam": False,
    "model.neck.act_cfg.type": "SiLU",
}


@pytest.fixture(scope="module")
def narrow(scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("narrow")
    where = {"data": scenes, "work_dir": folder, "cfg_options": NARROW}
    return mmrs.train("mhldet_plus_simd", epochs=1, imgsz=64, **where)


def test_a_test_with_no_config_keeps_the_roles_and_protocol_of_the_runs_config(
    child_config, scenes, tmp_path
):
    settings = {"data.roles.test": "val", "test_evaluator.protocol": "dota"}
    config = child_config(settings=settings)
    last = mmrs.train(config, data=scenes, epochs=1, work_dir=tmp_path / "run").last
    expected = mmrs.test(last, config=config, data=scenes)
    assert (expected["images"], expected["protocol"]) == (3, "dota")
    moved = shutil.copytree(scenes, tmp_path / "moved")
    assert mmrs.test(last) == mmrs.test(last, data=moved) == expected

    shutil.copy(*sorted((moved / "images" / "train").iterdir())[:2])
    other = plan_run(None, run_options(moved), tested=last)
    assert (other.data.roles.test, other.cfg.test_evaluator.get("protocol")) == (("test",), None)


def test_a_test_with_no_config_keeps_a_papers_named_split(narrow, tmp_path, monkeypatch):
    content = torch.load(narrow.last)
    content["run"]["settings"]["data.split"] = "common"
    torch.save(content, tmp_path / "last.pth")
    asked, read = [], mmrs.read_dataset

    def noting(root, format, split, **options):
        asked.append(split)
        return read(content["run"]["options"]["data.root"])

    monkeypatch.setattr("mmrs.engine.plan.data.read_dataset", noting)
    plan_run(None, run_options(tmp_path / "elsewhere"), tested=tmp_path / "last.pth")
    assert asked[-1] == "common"


def test_fine_tuning_and_its_resumption_keep_the_network(narrow, scenes, tmp_path):
    tuned = mmrs.train(
        data=scenes, weights=narrow.last, epochs=1, work_dir=tmp_path / "tuned", export=False
    )
    resumed = mmrs.train(resume=tuned.last, epochs=2, work_dir=tmp_path / "new", export=False)
    assert tuned.card.model == resumed.card.model == narrow.card.model
    history = json.loads((tmp_path / "new" / "metrics.json").read_text())["history"]
    assert history[:1] == json.loads((tmp_path / "tuned" / "metrics.json").read_text())["history"]


def test_a_checkpoints_text_builds_only_network_parts(narrow, scenes, tmp_path):
    content = torch.load(narrow.last)
    content["run"]["settings"]["model.neck.act_cfg.type"] = "os.mkdir"
    torch.save(content, tmp_path / "unvouched.pth")
    plan = plan_run(None, run_options(scenes, weights=tmp_path / "unvouched.pth"))
    assert "act_cfg" not in plan.cfg.model.neck

    content["card"]["model"]["neck"]["act_cfg"]["type"] = "os.mkdir"
    torch.save(content, tmp_path / "vouched.pth")
    with pytest.raises(mmrs.UserError, match="does not build on a checkpoint's word"):
        plan_run(None, run_options(scenes, weights=tmp_path / "vouched.pth"))


def test_a_run_reads_its_weights_and_each_config_once(narrow, scenes, tmp_path, monkeypatch):
    reads = Counter()
    for module, name in ((checkpoints, "load_tensors"), (loading, "read_as_written")):

        def counting(path, read=getattr(module, name)):  # noqa: B008
            reads[path.name] += 1
            return read(path)

        monkeypatch.setattr(module, name, counting)
    options = run_options(scenes, weights=narrow.last, epochs=1, work_dir=tmp_path)
    runner = Runner.from_plan(plan_run(None, options))
    built = set(vars(runner))
    runner.train()
    assert reads == {"last.pth": 1, "own_data.py": 1, "mhldet_plus_simd.py": 1}
    assert set(vars(runner)) == built
