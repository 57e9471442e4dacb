"""Machines whose GPU cannot be used, or is full."""

import os
import subprocess
import sys
import warnings
from operator import attrgetter

import onnxruntime
import pytest
import torch
from mmengine import MMLogger

from mmrs.cli import main
from mmrs.devices import choose_device, exact_convolutions
from mmrs.engine.speed import amp_dtype
from mmrs.errors import UserError
from mmrs.models import OneStageDetector


def pretend(monkeypatch, folder, fault, driver):
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\necho {driver}.54.03\n")
    (folder / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    ones = torch.ones

    def is_available():
        if fault == "too old":
            warnings.warn("The NVIDIA driver on your system is too old", stacklevel=1)
        return fault == "no kernel image"

    def ones_on_the_cpu(*args, device=None, **kwargs):
        if str(device).startswith("cuda"):
            raise RuntimeError("CUDA error: no kernel image is available")
        return ones(*args, device=device, **kwargs)

    monkeypatch.setattr(torch, "ones", ones_on_the_cpu)
    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: int(fault != "CPU only"))
    monkeypatch.setattr(torch.version, "cuda", None if fault == "CPU only" else "13.0")


@pytest.mark.parametrize(
    ("fault", "driver", "build"),
    [("too old", 535, "cu126"), ("no kernel image", 580, "cu126"), ("CPU only", 470, "cu118")],
)
def test_an_unusable_gpu_stops_training_and_names_the_build_to_install(
    fault, driver, build, monkeypatch, fixtures, scenes, tmp_path, capsys
):
    pretend(monkeypatch, tmp_path, fault, driver)
    words = ["--data", str(scenes), "--work-dir", str(tmp_path / "run")]
    assert main(["train", str(fixtures / "tiny.py"), *words]) == 1
    message = capsys.readouterr().err
    assert all(part in message for part in (fault, f"whl/{build}", "--device cpu"))
    assert not (tmp_path / "run").exists()
    assert choose_device("cpu").type == "cpu"


def test_with_an_old_driver_prediction_says_so_and_a_benchmark_stops(
    monkeypatch, fixtures, scenes, tmp_path, capsys
):
    pretend(monkeypatch, tmp_path, "too old", 535)
    model, images = fixtures / "format1" / "last.pth", scenes / "images" / "val"
    words = ["predict", str(model), str(images), "--out", str(tmp_path / "found.csv")]
    assert main(words) == 0
    assert "Using the CPU, since" in capsys.readouterr().err
    for refused in ([*words, "--device", "cuda"], ["benchmark", "quick", "--no-train"]):
        assert main(refused) == 1
        assert "whl/cu126" in capsys.readouterr().err


def test_a_hidden_gpu_is_no_fault(monkeypatch, tmp_path):
    pretend(monkeypatch, tmp_path, "CPU only", 580)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert choose_device("auto").type == "cpu"
    with pytest.raises(UserError, match="no GPU 0"):
        choose_device("cuda")


def test_prediction_names_the_setting_to_lower_when_memory_runs_out(
    monkeypatch, fixtures, scenes, tmp_path, capsys
):
    def full(*args):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(OneStageDetector, "decode", full)
    image = next((scenes / "images" / "val").iterdir())
    words = [fixtures / "format1" / "last.pth", image, "--out", tmp_path / "found.csv"]
    assert main(["predict", *map(str, words)]) == 1
    assert "out of memory. Lower --batch" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("providers", "starts", "message"),
    [
        ([], False, "pip install onnxruntime-gpu"),
        (["CUDAExecutionProvider"], False, "could not start on cuda:1"),
        (["CUDAExecutionProvider"], True, ""),
    ],
)
def test_an_exported_model_takes_the_gpu_or_says_why_not(
    providers, starts, message, monkeypatch, fixtures, scenes, tmp_path, capsys
):
    class Session(onnxruntime.InferenceSession):
        def __init__(self, content, options, asked):
            assert asked[0] == (providers[0], {"device_id": 1, "use_tf32": 0})
            super().__init__(content, options, asked[1:])

        def get_providers(self):
            return providers * starts + super().get_providers()

    everything = [*providers, "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: everything)
    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    model, images = fixtures / "format1" / "plus" / "model.onnx", scenes / "images" / "val"
    words = [model, images, "--out", tmp_path / "found.csv", "--device", "cuda:1"]
    assert main(["predict", *map(str, words)]) == (0 if starts else 1)
    assert message in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="reads GNU OpenMP's own report")
@pytest.mark.parametrize(("chosen", "spins"), [({}, 1_000), ({"OMP_WAIT_POLICY": "passive"}, 0)])
@pytest.mark.slow
def test_idle_threads_spin_briefly_unless_the_user_chose_otherwise(chosen, spins):
    env = {k: v for k, v in os.environ.items() if "OMP_" not in k} | {"OMP_DISPLAY_ENV": "verbose"}
    command = [sys.executable, "-c", "import mmrs, torch"]
    report = subprocess.run(command, env=env | chosen, capture_output=True, text=True).stderr
    assert f"GOMP_SPINCOUNT = '{spins}'" in report


def test_a_rank_with_no_gpu_of_its_own_can_log(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setenv("LOCAL_RANK", "1")
    MMLogger("second rank", log_file=str(tmp_path / "run.log")).info("started")
    assert "started" in (tmp_path / "run.log").read_text()


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="needs torch 2.9")
@pytest.mark.parametrize("holder", ["backends", "backends.cudnn", "backends.cuda.matmul"])
@pytest.mark.parametrize("chosen", ["tf32", "ieee"])
def test_scoring_is_exact_whatever_precision_the_user_chose(holder, chosen):
    flags = [torch.backends.cudnn.conv, torch.backends.cudnn.rnn, torch.backends.cuda.matmul]

    def precisions():
        return [flag.fp32_precision for flag in flags]

    defaults, holder = precisions(), attrgetter(holder)(torch)
    holder.fp32_precision = chosen
    try:
        before = precisions()
        with exact_convolutions():
            assert precisions() == ["ieee"] * 3
        assert precisions() == before
    finally:
        holder.fp32_precision = "none"
    assert precisions() == defaults


@pytest.mark.parametrize(("is_native", "dtype"), [(True, "bfloat16"), (False, None)])
def test_a_cpu_trains_in_bfloat16_only_where_that_is_native(is_native, dtype, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: is_native)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True)
    assert amp_dtype("auto", torch.device("cpu"), print) == dtype
    assert amp_dtype(False, torch.device("cpu"), print) is None


def test_scoring_does_not_wait_for_cudnn_to_search(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    with exact_convolutions():
        assert not torch.backends.cudnn.benchmark
    assert torch.backends.cudnn.benchmark
