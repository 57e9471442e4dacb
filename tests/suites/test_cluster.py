"""A suite is estimated, queued as an array job on a stand-in for sbatch, and collected."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from mmrs.cli import main

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("brief_ending")]
SUITE = """
columns: [AP50]
rows:
  - {{name: short, config: {config}, options: {{train_cfg.max_epochs: 1}}}}
  - {{name: long, config: {config}, options: {{train_cfg.max_epochs: 2}}, baseline: short}}
"""


@pytest.fixture
def words(fixtures, scenes, tmp_path):
    (tmp_path / "my suite.yaml").write_text(SUITE.format(config=fixtures / "tiny.py"))
    places = ["--data", scenes, "--work-dir", tmp_path / "it's $HOME", "--device", "cpu"]
    return ["benchmark", *map(str, [tmp_path / "my suite.yaml", *places])]


@pytest.fixture
def queued(tmp_path, monkeypatch):
    """The options of the last call of sbatch."""
    script = tmp_path / "sbatch"
    script.write_text(f'#!/bin/sh\nprintf "%s\\n" "$@" > {tmp_path}/call\necho Submitted')
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    return lambda: dict(
        line.partition("=")[::2] for line in (tmp_path / "call").read_text().splitlines()
    )


def test_a_dry_run_gives_each_rows_steps_time_and_memory(words, tmp_path, capsys):
    assert main([*words, "--dry-run", "--json"]) == 0
    short, long = json.loads(capsys.readouterr().out)
    assert (short["steps"], long["steps"], long["images_per_step"]) == (3, 6, 4)
    assert all(row["hours"] > 0 and row["memory_gb"] > 0.1 for row in (short, long))
    assert not (tmp_path / "it's $HOME").exists()


def test_a_dry_run_fails_where_a_row_cannot_train_or_none_has_data(words, tmp_path, capsys):
    assert main([*words, "--dry-run", "--cfg-options", "optim_wrapper.type=Other"]) == 1
    assert "A trial failed: optim_wrapper must be" in capsys.readouterr().out
    assert main(["benchmark", "quick", "--dry-run", "--data", str(tmp_path / "absent")]) == 1
    assert "no row has its data" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="runs the job's line in sh")
def test_an_array_job_trains_a_run_a_task_and_a_later_command_makes_the_table(
    words, queued, tmp_path, capsys
):
    assert main([*words, "--slurm=--partition=long --comment='a b'"]) == 0
    job = queued()
    assert (job["--array"], job["--partition"], job["--comment"]) == ("0,1", "long", "a b")
    assert "--gres" not in job
    collect = shlex.split(capsys.readouterr().out.splitlines()[-1])[1:]

    subprocess.run(["sh", "-c", job["--wrap"]], env=os.environ | {"SLURM_ARRAY_TASK_ID": "1"})
    assert not (tmp_path / "it's $HOME" / "tables").exists()
    assert main([*collect, "--json"]) == 1
    short, long = json.loads(capsys.readouterr().out)[0]["rows"]
    assert "is not finished" in short["problems"][0]
    assert long["runs"][0]["run"]["epoch"] == 2

    assert main([*words, "--slurm"]) == 0
    assert queued()["--array"] == "0"
    assert main([*words, "--task", "0"]) == 0
    capsys.readouterr()
    assert main([*collect, "--json"]) == 0
    (report,) = json.loads(capsys.readouterr().out)
    assert "1 of 3 epochs (shortened)" in report["rows"][0]["run"]
    assert "AP50" in report["rows"][1]["gain"]
    assert main([*words, "--task", "2"]) == 1


@pytest.mark.parametrize(
    ("options", "cores", "gpus"),
    [
        ("--time=1", "8", "gpu:1"),
        ("--cpus-per-gpu=6", None, "gpu:1"),
        ("--gpus=a100:1 --cpus-per-gpu 6", None, None),
        ("--tres-per-task=cpu=6,gres/gpu=1", None, None),
    ],
)
def test_a_users_request_replaces_ours_and_a_requeued_task_keeps_its_log(
    words, queued, options, cores, gpus
):
    assert main([*words[:-2], f"--slurm={options}"]) == 0
    job = queued()
    assert (job.get("--cpus-per-task"), job.get("--gres")) == (cores, gpus)
    assert job["--open-mode"] == "append"
