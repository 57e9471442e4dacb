"""The wheel, the scripts in tools/, and the demo."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pyogrio
import pytest

from mmrs.cli import main
from mmrs.settings import shipped_configs

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[1]


def run(*command, **options):
    result = subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_wheel_carries_every_file_and_finds_its_configs(tmp_path):
    junk = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "data", "work_dirs")
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=junk)
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        names = set(wheel.namelist())
    assert {
        str(p.relative_to(source)) for p in (source / "mmrs").rglob("*") if p.is_file()
    } <= names

    program = "from mmrs.settings import shipped_configs as s; print(*s().values(), sep='\\n')"
    found = run(sys.executable, "-c", program, cwd=tmp_path / "site").splitlines()
    assert [Path(path).stem for path in found] == list(shipped_configs())
    assert all(Path(path).is_relative_to(tmp_path / "site") for path in found)


def test_dist_train_runs_two_ranks_on_the_cpu(fixtures, scenes, tmp_path):
    options = ("--data", scenes, "--work-dir", tmp_path, "--epochs", 1, "--device", "cpu")
    run(
        ROOT / "tools/dist_train.sh",
        fixtures / "tiny.py",
        2,
        *options,
        env={**os.environ, "PYTHON": sys.executable},
    )
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["run"]["hardware"]["ranks"] == 2
    assert metrics["last"]["images"] == 3


def test_the_scripts_pass_their_arguments_on_unchanged(tmp_path):
    echo = tmp_path / "srun"
    echo.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    echo.chmod(0o755)
    env = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}", "PYTHON": str(echo)}
    env |= {"GPUS": "2", "NNODES": "2", "NODE_RANK": "1", "PORT": "123"}

    words = run(
        ROOT / "tools/slurm_train.sh", "gpu", "a job", "c.py", "my $dir", "--resume", env=env
    )
    assert {"--job-name=a job", "--ntasks=2", "--gres=gpu:2"} <= set(words.splitlines())
    assert words.splitlines()[-4:] == ["c.py", "--work-dir=my $dir", "--resume", "--launcher=slurm"]
    assert "--cpus-per-task=8" in words
    by_gpu = env | {"SRUN_ARGS": "--cpus-per-gpu=6"}
    words = run(ROOT / "tools/slurm_train.sh", "gpu", "job", "c.py", "dir", env=by_gpu)
    assert "--cpus-per-gpu=6" in words and "--cpus-per-task" not in words

    words = run(ROOT / "tools/dist_test.sh", "c.py", "my last.pth", 4, "--json", env=env)
    assert {"--nnodes=2", "--node-rank=1", "--master-port=123", "--nproc-per-node=4"} <= set(
        words.splitlines()
    )
    assert words.splitlines()[-5:] == ["c.py", "my last.pth", "--json", "--launcher", "pytorch"]


def test_the_demo_learns_and_ends_in_a_map_layer(tmp_path, capsys):
    assert main(["demo", "--work-dir", str(tmp_path), "--epochs", "5", "--images", "80"]) == 0
    assert "data is generated" in capsys.readouterr().out
    assert json.loads((tmp_path / "run/test/metrics.json").read_text())["AP50"] > 0.3
    layer = pyogrio.read_info(tmp_path / "detections.gpkg")
    assert (layer["crs"], layer["features"] > 0) == ("EPSG:32625", True)
    assert (tmp_path / "detections.preview.jpg").exists()
