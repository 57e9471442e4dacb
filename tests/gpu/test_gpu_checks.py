"""`benchmarks/gpu_checks.py` runs whole on the stand-in, so that it wastes no time on a GPU."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

SCRIPT = Path(__file__).resolve().parents[2] / "benchmarks" / "gpu_checks.py"
STAGES = list(runpy.run_path(str(SCRIPT))["LIMITS"])


def command(out, *words):
    return [sys.executable, *map(str, [SCRIPT, out, "--imgsz", 64, "--timed", 0.01, *words])]


def results_in(out):
    return [json.loads(line) for line in (out / "results.jsonl").read_text().strip().splitlines()]


def test_every_stage_passes_and_a_stopped_script_goes_on(standin_environment, tmp_path):
    words = command(tmp_path, "--patience", 20, "--seconds", 1e6)
    with subprocess.Popen(words, env=standin_environment, stdout=subprocess.PIPE) as first:
        printed = json.loads(first.stdout.readline())
        first.terminate()
    assert results_in(tmp_path) == [printed]

    second = subprocess.run(words, env=standin_environment, capture_output=True, text=True)
    results = results_in(tmp_path)
    assert [result.get("log") for result in results if result["status"] != "done"] == []
    assert [result["stage"] for result in results] == STAGES and results[0] == printed
    assert second.returncode == 0 and "x stock_mmyolo (target 5x)" in second.stdout
    by_stage = {result["stage"]: result for result in results}
    assert (by_stage["graphed"]["replayed"], by_stage["eager"]["replayed"]) == (1, 0)
    assert by_stage["agreement"]["graphed_gap"] == 0
    assert by_stage["commands"]["mhldet_plus_simd"] == {"runs_replayed": 2}


def test_a_stage_is_held_to_its_limit_and_none_starts_that_might_not_fit(tmp_path):
    # In a tenth of a second no stage can import torch.
    limits = ("--only", "fused_regions", "machine", "--patience", 0.0025, "--seconds", 0.7)
    ended = subprocess.run(command(tmp_path, *limits), capture_output=True, text=True)
    assert [(r["stage"], r["status"]) for r in results_in(tmp_path)] == [("machine", "timed out")]
    assert ended.returncode == 1 and "Failed: machine. Left to run: graphed" in ended.stdout
