"""The stages of `gpu_checks.py`, which runs each in a process of its own.

A stage yields its figures as it gets them. Unless it says otherwise, the job is MHLDet's paper's:
`mhldet_simd` at its own size and batch, summing gradients over 64 images as a full run does.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

import torch

import mmrs.cli
from mmrs.cores import usable_cores
from mmrs.datasets.generated import generate_scenes
from mmrs.devices import capture, timing_kernels, warm_up
from mmrs.engine import Runner
from mmrs.models import build_detector
from mmrs.settings import load_config, model_settings, run_options

# isort: split
from mmengine.hooks import Hook
from training_speed import now, run_ultralytics, stock_runner, write_crowded_data

GPU = torch.device("cuda", 0)
AS_IN_A_FULL_RUN = {"optim_wrapper.least_steps": 0, "optim_wrapper.ramp": None}
EAGER = {"speed.graph": False}
LONGEST_WARM_UP = 10  # seconds


@dataclass
class Job:
    stage: str
    figures: str
    folder: Path
    data: str | None
    ultralytics: str | None
    imgsz: int | None
    timed: float

    @cached_property
    def dataset(self):
        size = self.imgsz or 1024
        return self.data or self.generated(size // 8, size)

    def generated(self, images, size=128):
        return generate_scenes(tempfile.mkdtemp(dir=self.folder), images, 2, 0, min(size, 320))

    def config(self, options=None, name="mhldet_simd", data=None):
        where = {"work_dir": tempfile.mkdtemp(dir=self.folder), "device": "cuda"}
        flags = run_options(data or self.dataset, imgsz=self.imgsz, mode="resize", **where)
        cfg = load_config(name, flags | AS_IN_A_FULL_RUN | (options or {}))
        cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
        return cfg


class Enough(Exception):
    pass


class Timer(Hook):
    """Times a run's batches for so many seconds, and then ends it.

    It begins after the first epoch, which fills the cache, or after ten seconds of that. What
    happens between epochs is timed apart.
    """

    def __init__(self, timed, is_ready=lambda: True):
        self.timed, self.is_ready = timed, is_ready
        self.images = self.seconds = self.waiting = 0
        self.first = self.since = self.ended = self.between_epochs = None

    def before_train_epoch(self, runner):
        self.idle_since = now()
        if self.ended:
            self.between_epochs = self.idle_since - self.ended
            self.since = self.idle_since if self.is_ready() else None

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if self.since:
            self.waiting += time.perf_counter() - self.idle_since
            self.images += len(data_batch["inputs"])

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        self.idle_since = time.perf_counter()
        self.first = self.first or self.idle_since
        if self.since and self.seconds + self.idle_since - self.since > self.timed:
            self.after_train_epoch(runner)
            raise Enough
        if not self.since and self.idle_since - self.first > LONGEST_WARM_UP and self.is_ready():
            self.since = now()

    def after_train_epoch(self, runner):
        self.ended = now()
        self.seconds += self.ended - self.since if self.since else 0


def train_with(hook, runner):
    runner.register_hook(hook, priority="LOWEST")
    with suppress(Enough):
        runner.train()


def time_training(runner, timer):
    started = time.perf_counter()
    train_with(timer, runner)
    figures = {
        "images_per_s": timer.images / timer.seconds,
        "waiting_for_data": timer.waiting / timer.seconds,
        "seconds_to_first_batch": timer.first - started,
        "seconds_between_epochs": timer.between_epochs,
        "reserved_gib": torch.cuda.memory_reserved() / 2**30,
    }
    step = getattr(runner.train_loop, "graphed", None)
    return figures | {"replayed": step.replays / max(step.batches, 1) if step else 0}


def per_second(work, timed):
    started, count = now(), 0
    while not count or time.perf_counter() - started < timed:
        work()
        count += 1
    return count / (now() - started)


def machine(job):
    yield {"torch": torch.__version__, "cudnn": torch.backends.cudnn.is_available()}
    yield {"cores": usable_cores(), "has_triton": bool(find_spec("triton"))}
    value = torch.ones(8, device=GPU)
    yield {"microseconds_an_operator": 1e6 / per_second(lambda: value.add_(1), job.timed / 8)}


def graphed(job):
    """The real loop, with the defaults."""
    yield (figures := time_training(Runner.from_cfg(job.config()), Timer(job.timed)))
    assert figures["replayed"] > 0.9, "the step was not replayed: see the log above"


def eager(job):
    yield time_training(Runner.from_cfg(job.config(EAGER)), Timer(job.timed))


def fused_regions(job):
    """Run it twice to see how long a warm cache takes to the first batch."""
    runner = Runner.from_cfg(job.config({"speed.compile": "regions"}))
    figures = time_training(runner, Timer(job.timed))
    compiled = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    yield figures | {"compiled": compiled} if compiled else {"skipped": "torch.compile is off"}


def stock_mmyolo(job):
    yield time_training(stock_runner(job.config()), Timer(job.timed))


def ultralytics(job):
    if not (job.ultralytics or find_spec("ultralytics")):
        yield {"skipped": "Ultralytics is not installed: give --ultralytics"}
        return
    python = job.ultralytics or sys.executable
    result = run_ultralytics(job.config(), python, "yolov8n.yaml", job.timed)
    assert "error" not in result, result
    yield {"images_per_s": result["speed"], "reserved_gib": result["peak"] / 2**30}


def bare_network(job, dtype=torch.bfloat16):
    """Forward and backward alone. Replayed, that is the least time that the device needs."""
    torch.backends.cudnn.benchmark = True
    cfg, layout = job.config(data="unused"), {"memory_format": torch.channels_last}
    batch, size = cfg.train_dataloader.batch_size, cfg.img_scale
    model = build_detector(model_settings(cfg)).to(GPU).to(**layout)
    images = torch.rand(batch, 3, size, size, device=GPU).to(**layout)

    def step():
        with torch.autocast("cuda", dtype):
            outputs = model(images, mode="tensor")
        sum(output.float().mean() for output in outputs).backward()

    warm_up(step, GPU)
    yield {"eager_images_per_s": batch * per_second(step, job.timed / 4)}
    graph, _ = capture(step, GPU)
    # Replays are queued far faster than they run, so each is waited for.
    yield {"images_per_s": batch * per_second(lambda: (graph.replay(), now()), job.timed / 4)}
    with timing_kernels() as kernels:
        graph.replay()
    costliest = sorted(kernels, key=kernels.get, reverse=True)[:20]
    yield {"kernel_ms": [[name[:70], round(1e3 * kernels[name], 3)] for name in costliest]}


def bare_float16(job):
    """In float16, unlike bfloat16, torch uses cuDNN's BatchNorm."""
    yield from bare_network(job, torch.float16)


def loader(job):
    """Batches up to the device, with no training."""
    batches = Runner.from_cfg(job.config()).train_dataloader

    def epoch():
        batches.epoch += 1
        for _ in batches:
            pass

    epoch()
    images = len(batches) * batches.batch_size
    yield {
        "workers": batches.num_workers,
        "images_per_s": images * per_second(epoch, job.timed / 2),
    }


class Ending(Hook):
    """Ends a run after 32 batches, or its first epoch."""

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        if batch_idx + 1 == min(32, len(runner.train_dataloader)):
            raise Enough


def agreement(job):
    """How far graphed weights end from eager ones, beside how far a second eager run's do."""
    ends = []
    for options in (EAGER, EAGER, {}):
        runner = Runner.from_cfg(job.config(options | {"optim_wrapper.nominal_batch": 8}))
        train_with(Ending(), runner)
        ends.append(torch.cat([weight.detach().flatten() for weight in runner.model.parameters()]))
    again, replayed = (float((end - ends[0]).norm() / ends[0].norm()) for end in ends[1:])
    yield {"eager_gap": again, "graphed_gap": replayed}
    assert runner.train_loop.graphed.replays and replayed <= 4 * again + 1e-4


def one_of_three(job):
    """Its timing begins once all three are warm."""
    met = Path(job.figures).parent

    def is_ready():
        Path(f"{job.figures}.ready").touch()
        return len(list(met.glob("*.ready"))) == 3

    workers = {"train_dataloader.num_workers": max(usable_cores() // 3 - 1, 1)}
    yield time_training(Runner.from_cfg(job.config(EAGER | workers)), Timer(job.timed, is_ready))


def three_at_once(job):
    """Three eager runs on the one card, as a suite's runs share it."""
    files = [job.folder / f"{number}.figures" for number in range(3)]
    settings = json.loads(sys.argv[1]) | {"stage": "one_of_three", "data": str(job.dataset)}
    runs = [
        subprocess.Popen([sys.executable, __file__, json.dumps(settings | {"figures": str(file)})])
        for file in files
    ]
    assert not any([run.wait() for run in runs])
    speeds = [json.loads(file.read_text().splitlines()[-1])["images_per_s"] for file in files]
    yield {"images_per_s": sum(speeds)}


class Reserved(Hook):
    def __init__(self, seconds):
        self.seconds, self.mib = seconds, []

    def after_train_epoch(self, runner):
        if not self.mib:
            self.end = time.perf_counter() + self.seconds
        self.mib.append(torch.cuda.memory_reserved() >> 20)
        if time.perf_counter() > self.end:
            raise Enough


def memory(job):
    """Whether reserved memory stays flat, and under 8 GB, over 35 short epochs.

    Torch hands out 32 streams in turn, so memory that is stranded with a stream grows that long.
    """
    cfg = job.config({"train_cfg.max_epochs": 35}, data=job.generated(8))
    train_with(watch := Reserved(8 * job.timed), Runner.from_cfg(cfg))
    yield {"reserved_mib": watch.mib}
    assert max(watch.mib) <= min(max(watch.mib[:3]) + 64, 7 * 1024)


def scm_yolo_crowded(job):
    """SCM-YOLO's job on AI-TOD, on noise with some 500 boxes an image."""
    size = job.imgsz or 800
    (data := job.folder / "crowded").mkdir()
    write_crowded_data(data, max(size // 4, 5), size, size**2 // 1280)
    batch = {"train_dataloader.batch_size": max(size // 50, 2)}
    cfg = job.config(batch, "scm_yolo_aitod", data)
    figures = time_training(Runner.from_cfg(cfg), Timer(job.timed))
    yield {"crowded_images_per_s": figures.pop("images_per_s"), **figures}


def commands(job):
    """Train, resume, test and predict, as a user does."""
    data, size = job.generated(8), ["--imgsz", job.imgsz or 1024]
    script = Path(__file__).parents[1] / "tools" / "dist_train.sh"
    for config in ("mhldet_simd", "mhldet_plus_simd"):
        folder = job.folder / config
        where, last = ["--data", data, "--work-dir", folder], folder / "last.pth"
        first = [script, config, 1, *where, *size, "--epochs", 1]
        subprocess.run(
            list(map(str, first)), check=True, env=os.environ | {"PYTHON": sys.executable}
        )
        fast = ["--half", "--cuda-graphs"]
        for words in (
            ["train", config, *where, "--resume", "--epochs", 2],
            ["test", config, last, *where],
            ["predict", last, data / "images" / "val", "--out", folder / "found.json", *fast],
        ):
            assert mmrs.cli.main([str(word) for word in words]) == 0, words
        logs = "".join(path.read_text() for path in folder.glob("*/*.log"))
        yield {config: {"runs_replayed": logs.count("batches were replayed as CUDA graphs")}}
        assert "without CUDA graphs" not in logs


def main(settings):
    with tempfile.TemporaryDirectory() as folder, open(settings["figures"], "w") as file:
        job = Job(folder=Path(folder), **settings)
        figures = {"stage": job.stage, "device": torch.cuda.get_device_name(), "imgsz": job.imgsz}
        figures["data"] = Path(job.data).name if job.data else "generated"
        for more in globals()[job.stage](job):
            figures |= more
            print(json.dumps(figures), file=file, flush=True)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
