"""mmengine's Runner, with this package's data, checkpoints and guarantees."""

import copy
import itertools
import random
import sys
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import mmengine.runner
import torch
from mmengine import Config
from mmengine.dist import broadcast, broadcast_object_list, get_world_size, is_main_process
from mmengine.hooks import CheckpointHook, EMAHook
from mmengine.model import MMDistributedDataParallel, convert_sync_batchnorm, is_model_wrapper
from torch import nn

from mmrs.datasets import LabelledData
from mmrs.datasets.mode import PAPER_FORMATS
from mmrs.datasets.rotation import check_rotated_labels, with_rotated_boxes
from mmrs.devices import naming_memory_settings
from mmrs.engine import speed
from mmrs.engine.distributed import start_device
from mmrs.engine.loops.loaders import Loaders
from mmrs.engine.loops.metric import DetectionEvaluator
from mmrs.engine.loops.weights import (
    fine_tune,
    fit_to_labels,
    from_scratch,
    load_for_scoring,
    resume_from,
)
from mmrs.engine.optim.wrapper import check_paramwise
from mmrs.engine.plan.card import follow_data, follow_labels
from mmrs.engine.plan.data import read_data
from mmrs.engine.plan.stored import began_in_fp32, options_to_continue
from mmrs.engine.records.logs import require_log_packages
from mmrs.engine.records.progress import quieten, showing_progress
from mmrs.engine.records.provenance import describe_run
from mmrs.engine.records.work_folder import LAST, TEST, TEST_TTA, checkpoint_to_resume, locked
from mmrs.engine.stopping import naming_bad_settings, stopping_cleanly
from mmrs.errors import UserError
from mmrs.imagery.description import Pair
from mmrs.models.card import ModelCard
from mmrs.models.checkpoints import (
    Checkpoint,
    describe_model,
    holds_a_run,
    images_behind,
    plain,
    read_checkpoint,
    read_weights,
)
from mmrs.models.dry_run import rehearse
from mmrs.models.zoo import origin_note
from mmrs.settings import check_config, config_name, model_settings, starting_weights
from mmrs.settings.deriving import check_class_count
from mmrs.settings.unused import refuse_idle_settings

_RUNNERS_MADE = itertools.count()


class Runner(mmengine.runner.Runner):
    """Built by `from_cfg`, which `mmengine.runner.Runner.from_cfg` calls for a config of ours."""

    data: LabelledData
    card: ModelCard
    zooms: list[Pair] | None  # of each training image, if they are cropped
    device: torch.device
    provenance: dict[str, Any]
    history: list[dict[str, Any]]  # one row an epoch
    scored: dict[str, Any]  # the full scores of the last and best validations
    epoch_losses: dict[str, float]
    keeps_fp32: bool

    @classmethod
    def from_cfg(
        cls, cfg: Config, data: LabelledData | None = None, tested: ModelCard | None = None
    ) -> "Runner":
        """With the card of a model that is only `tested`, nothing follows from training images."""
        cfg = copy.deepcopy(cfg if isinstance(cfg, Config) else Config(cfg))
        check_config(cfg)
        require_log_packages(cfg.get("visualizer"))
        dist_cfg = cfg.env_cfg.get("dist_cfg", {})
        cfg.device = str(start_device(cfg.device, cfg.get("launcher", "none"), dist_cfg))
        if get_world_size() == 1:
            cfg.launcher = "none"
        resumed = None if tested else _from_first_rank(lambda: _resumed(cfg))
        if resumed:
            cfg.merge_from_dict(options_to_continue(cfg, resumed.run))
        options = cfg.pop("options", [])
        if cfg.randomness.seed is None:
            cfg.randomness.seed = _from_first_rank(lambda: random.SystemRandom().randrange(2**31))
        weights = None if resumed or tested else starting_weights(cfg)
        trained_before = resumed.trained_on if resumed else images_behind(weights)
        data = data or read_data(cfg, trained_before)
        for root in data.roots:
            # A test writes to the folder `test`, which in a dataset is a split.
            if Path(cfg.work_dir).resolve() in (root.resolve() / n for n in ("", TEST, TEST_TTA)):
                raise UserError(
                    f"{root} is the dataset, and is never written to: choose another --work-dir"
                )
        provenance = describe_run(cfg, data, torch.device(cfg.device))
        provenance["options"] = plain(dict(options))
        if tested and (tested.boxes == "rotated" or "boxes" in cfg):
            cfg.boxes = tested.boxes
        if cfg.get("boxes") == "rotated":
            if not tested:
                check_rotated_labels(data)
            data = with_rotated_boxes(data)
        if tested:
            card, zooms, lines = tested, None, follow_labels(cfg, data)
        else:
            if not resumed:
                check_class_count(cfg, len(data.classes))
            start = read_weights(weights)[1] if weights else None
            card, zooms, lines = follow_data(cfg, data, start, resumed.card if resumed else None)
        provenance["started_from"] = card.started_from
        if not resumed:
            refuse_idle_settings(cfg, card.boxes)
        cfg.model = model_settings(cfg, channels=card.imagery.channels)
        # mmengine prints the config several times, and yapf takes a second for each.
        object.__setattr__(cfg, "_format_python_code", False)

        with naming_bad_settings(), naming_memory_settings("what else is using the device"):
            if describe_model(cfg.model) != card.model:  # as it is in a stored run
                rehearse(cfg.model, torch.device(cfg.device))
            runner = super().from_cfg(cfg)
        runner.data, runner.provenance = data, provenance
        runner.trained_before = trained_before
        runner.keeps_fp32 = bool(resumed and began_in_fp32(cfg, resumed.run))
        runner.card, runner.zooms = replace(card, model=describe_model(cfg.model)), zooms
        runner.history, runner.scored = [], {}
        runner.logger.handlers[0].setLevel(
            cfg.get("log_level", "INFO") if runner.rank == 0 else "ERROR"
        )
        if sys.stdout.isatty():
            quieten(runner.logger.handlers[0])
        for line in (f"{config_name(cfg)} on {provenance['hardware']['device']}", *lines):
            runner.logger.info(line)
        return runner

    @cached_property
    def trained_on(self) -> list[str]:
        """The papers' datasets state their splits, and are too large to digest for nothing."""
        own = () if self.data.format in PAPER_FORMATS else self.data.trained_on()
        return sorted({*self.trained_before, *own})

    @property
    def detector(self) -> Any:
        return self.model.module if is_model_wrapper(self.model) else self.model

    def train(self) -> nn.Module:
        folder, resume = Path(self.work_dir), self.cfg.get("resume", False)
        with ExitStack() as stack:
            stack.enter_context(stopping_cleanly(self))
            stack.enter_context(naming_bad_settings())
            stack.enter_context(naming_memory_settings("--batch, --imgsz or speed.cache_gb"))

            def claim() -> Path | None:
                stack.enter_context(locked(folder))
                return checkpoint_to_resume(folder, resume) or _run_in_load_from(self.cfg)

            self._resumed_path = _from_first_rank(claim)
            if self.cfg.speed.compile:
                speed.compile_network(
                    self.detector, self.cfg.speed.compile, self.device, self.logger.info
                )
            stack.enter_context(speed.keeping_freed_memory(self.device))
            stack.enter_context(showing_progress(self))
            return super().train()

    def test(self) -> dict[str, float]:
        self._load_for_scoring()
        with naming_bad_settings():
            return super().test()

    def val(self) -> dict[str, float]:
        self._load_for_scoring()
        return super().val()

    def _load_for_scoring(self) -> None:
        """The weights of `load_from`, or else the averaged ones of the run in this folder."""
        path = Path(self.work_dir, LAST) if self.history else self._load_from
        if path is None:
            raise UserError("there are no weights to score: set load_from to a checkpoint")
        self.card = load_for_scoring(self, path)
        self._has_loaded = True

    def _init_model_weights(self) -> None:
        """Called once the loops and the optimiser exist: start afresh, fine-tune or resume."""
        if self._resumed_path:
            self.resume(self._resumed_path)
        else:
            if self.cfg.get("weights") and self._load_from:
                raise UserError("load_from and --weights both name starting weights: keep one")
            if weights := starting_weights(self.cfg):
                fine_tune(self, weights)
            else:
                from_scratch(self.detector)
            fit_to_labels(self)
            for tensor in self.detector.state_dict().values():
                broadcast(tensor)
            self.train_loop.start_at(0)
            record = Path(self.work_dir, "config_as_run.py")
            if is_main_process() and record.resolve() != Path(self.cfg.filename or "").resolve():
                portable = copy.deepcopy(self.cfg)
                portable.merge_from_dict({"device": "auto", "launcher": "none"})
                portable.dump(record)
        self._has_loaded = True

    def resume(self, filename: str | Path, *args: Any, **kwargs: Any) -> None:
        resume_from(self, Path(filename))

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        self.device = torch.device(self.cfg.device)
        model = model.to(self.device)
        if self.cfg.speed.channels_last:
            for layer in model.modules():
                if isinstance(layer, nn.Conv2d):
                    layer.to(memory_format=torch.channels_last)
        if self.world_size == 1:
            return model
        on_gpu = self.device.type == "cuda"
        if on_gpu and self.cfg.get("sync_bn"):
            model = convert_sync_batchnorm(model, self.cfg.sync_bn)
        return MMDistributedDataParallel(
            module=model,
            # With device_ids it would move the labels, which the loss needs on the host.
            broadcast_buffers=False,
            # This also keeps the order of sums fixed, which an exact resume on the CPU needs.
            find_unused_parameters=self.cfg.get("find_unused_parameters", not on_gpu),
        )

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        if isinstance(optim_wrapper, dict):
            optim_wrapper, log = copy.deepcopy(optim_wrapper), self.logger.info
            if (
                optim_wrapper.get("type") != "SummingOptimWrapper"
                or "accumulative_counts" in optim_wrapper
            ):
                raise UserError(
                    "optim_wrapper must be a SummingOptimWrapper. For mixed precision use --amp, "
                    "and for accumulation set optim_wrapper.nominal_batch."
                )
            check_paramwise(optim_wrapper.get("paramwise_cfg") or {}, self.detector)
            optimizer = optim_wrapper["optimizer"]
            optimizer.update(
                speed.fused_option(self.cfg.speed.fused_optimizer, optimizer["type"], log)
            )
            amp = False if self.keeps_fp32 else self.cfg.speed.amp
            dtype = speed.amp_dtype(amp, self.device, log)
            if optimizer["type"] == "ConvMuon":
                optimizer.setdefault("bfloat16", dtype == "bfloat16")
            if dtype:
                log(f"Mixed precision: {dtype}")
            self.provenance["hardware"]["precision"] = dtype or "float32"
            optim_wrapper["amp_dtype"] = dtype
            optim_wrapper["total_batch"] = self.cfg.train_dataloader.batch_size * self.world_size
        return super().build_optim_wrapper(optim_wrapper)

    @cached_property
    def loaders(self) -> Loaders:
        return Loaders(
            self.cfg,
            self.data,
            self.card.imagery,
            self.zooms,
            self.device,
            self.rank,
            self.world_size,
        )

    def build_evaluator(self, evaluator: Any) -> Any:
        metrics = evaluator.get("metrics", evaluator) if isinstance(evaluator, dict) else evaluator
        metrics = metrics if isinstance(metrics, list) else [metrics]
        built = DetectionEvaluator(metrics, origin_note(self.card.started_from))
        if built.others and self.card.boxes == "rotated":
            raise UserError(f"{type(built.others[0]).__name__} cannot score rotated boxes")
        return built

    def register_hook(self, hook: Any, priority: Any = None) -> None:
        if isinstance(hook, EMAHook | CheckpointHook):
            raise UserError(f"name {type(hook).__name__} in the config, where mmrs can adopt it")
        super().register_hook(hook, priority)

    def build_dataloader(self, dataloader: Any, **kwargs: Any) -> Any:
        if dataloader is self._train_dataloader:
            return self.loaders.training()
        return self.loaders.scoring("val" if dataloader is self._val_dataloader else "test")

    def setup_env(self, env_cfg: dict) -> None:
        super().setup_env(env_cfg)
        # Loggers are shared by name, so a runner made in the same second would get another's.
        self._timestamp: str = f"{self.timestamp}_{next(_RUNNERS_MADE)}"

    def build_logger(self, log_level: int | str = "INFO", **kwargs: Any) -> Any:
        logger = super().build_logger(log_level, **kwargs)
        # The config and the hooks' order go only to the log file; from_cfg lifts this.
        logger.handlers[0].setLevel("ERROR")
        return logger

    def _log_env(self, env_cfg: dict) -> None:
        self.logger.info(f"Config:\n{self.cfg.pretty_text}")

    def dump_config(self) -> None:
        """Upstream writes into the folder before a run has claimed it, and on testing too."""


def _resumed(cfg: Config) -> Checkpoint | None:
    """The card and the record of the run that this one continues."""
    resume = cfg.get("resume")
    path = resume and (checkpoint_to_resume(Path(cfg.work_dir), resume) or _run_in_load_from(cfg))
    return replace(read_checkpoint(path), state_dict={}, training=None) if path else None


def _run_in_load_from(cfg: Config) -> Path | None:
    """To mmengine, `resume` with `load_from` continues a run. Bare weights only start one."""
    if cfg.get("resume") and cfg.get("load_from") and holds_a_run(cfg.load_from):
        return Path(cfg.load_from)
    return None


def _from_first_rank(decide: Any) -> Any:
    """Let the first rank decide, and give every rank its answer or its refusal."""
    outcome: list[Any] = [None]
    if is_main_process():
        try:
            outcome = [decide()]
        except UserError as error:
            outcome = [error]
    broadcast_object_list(outcome)
    if isinstance(outcome[0], UserError):
        raise outcome[0]
    return outcome[0]
