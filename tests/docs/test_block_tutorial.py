"""Follows docs/tutorial-block.md in an empty folder, with fewer images and epochs."""

import csv
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/tutorial-block.md").read_text(encoding="utf-8")
PROGRAMS = {"python": [sys.executable], "mmrs": [sys.executable, "-m", "mmrs"]}
SHORTER = {"train=200, val=20, test=50": "train=4, val=1, test=1", "--epochs 6": "--epochs 1"}
# Two 1x1 convolutions with biases, on the 128 and 256 channels of the second and third stage.
GATE_PARAMETERS = 128 * 129 + 256 * 257


def follow(page, folder):
    """Save the page's files under the names in their first lines, and run its commands."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "CUDA_VISIBLE_DEVICES": ""}
    printed = ""
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```", page, re.M | re.S):
        if language in ("python", "yaml"):
            (folder / re.match(r"# (\S+)\n", text)[1]).write_text(text)
        elif language == "sh":
            for program, *words in map(shlex.split, text.splitlines()):
                done = subprocess.run(
                    [*PROGRAMS[program], *words],
                    cwd=folder,
                    env=environment,
                    capture_output=True,
                    text=True,
                )
                assert done.returncode == 0, done.stdout + done.stderr
                printed += done.stdout
    return printed


@pytest.mark.slow
def test_the_tutorial_leads_from_a_block_to_an_ablation_table(tmp_path):
    page = PAGE
    for written, shorter in SHORTER.items():
        assert written in page
        page = page.replace(written, shorter)
    printed = follow(page, tmp_path)

    (layers,) = re.findall(r"^```text\n(.*?)^```", PAGE, re.M | re.S)
    for line in layers.splitlines():
        assert line.split() in [each.split() for each in printed.splitlines()]

    tables = tmp_path / "runs/tables/ablation"
    with (tables / "table.csv").open(encoding="utf-8") as file:
        baseline, ours = csv.DictReader(file)
    added = float(ours["Params (M) measured"]) - float(baseline["Params (M) measured"])
    assert round(added * 1e6) == GATE_PARAMETERS
    assert ours["Gain over"] == "Baseline" and ours["AP gain low"] and ours["AP (%) deviation"]
    assert r"Ours & \checkmark" in (tables / "paper.tex").read_text(encoding="utf-8")
    for name in re.findall(r"^\| `(\w+\.\w+)`", PAGE, re.M):
        assert (tables / name).is_file()
