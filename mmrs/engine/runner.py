"""mmengine's Runner, with this package's data, checkpoints and guarantees."""

import copy
import itertools
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import mmengine.runner
import torch
from mmengine import Config
from mmengine.dist import broadcast, is_main_process
from mmengine.hooks import CheckpointHook, EMAHook
from mmengine.model import MMDistributedDataParallel, convert_sync_batchnorm, is_model_wrapper
from torch import nn
from torch.nn.utils import clip_grad_norm_, clip_grad_value_

from mmrs.devices import naming_memory_settings
from mmrs.engine import speed
from mmrs.engine.compiling import compiled
from mmrs.engine.distributed import from_first_rank
from mmrs.engine.loops.loaders import Loaders
from mmrs.engine.loops.metric import DetectionEvaluator
from mmrs.engine.loops.weights import (
    fine_tune,
    fit_to_labels,
    from_scratch,
    load_for_scoring,
    resume_from,
)
from mmrs.engine.optim.ema import ModelEma
from mmrs.engine.optim.wrapper import check_paramwise
from mmrs.engine.plan.recipe import began_in_fp32
from mmrs.engine.plan.run import RunPlan, plan_run
from mmrs.engine.plan.stored import SMALL_JOBS
from mmrs.engine.records.progress import quieten, showing_progress
from mmrs.engine.records.work_folder import LAST, checkpoint_to_resume, locked
from mmrs.engine.stopping import naming_bad_settings, stopping_cleanly
from mmrs.errors import UserError
from mmrs.models.checkpoints import read_checkpoint
from mmrs.settings import config_name
from mmrs.settings.unused import check_keywords

_RUNNERS_MADE = itertools.count()


class Runner(mmengine.runner.Runner):
    """Executes a `RunPlan`. mmengine's `Runner.from_cfg` builds one for a config of ours."""

    def __init__(self, plan: RunPlan, **settings: Any) -> None:
        self.plan, self.data, self.device = plan, plan.data, plan.device
        # Training adds to these.
        self.card, self.provenance = plan.card, copy.deepcopy(dict(plan.provenance))
        self.history: list[dict[str, Any]] = []  # one row an epoch
        self.scored: dict[str, Any] = {}  # the full scores of the last and best validations
        self.epoch_losses: dict[str, float] = {}
        _check_unpacked_settings(plan.cfg)
        super().__init__(**settings)
        self.loaders = Loaders(plan, self.rank, self.world_size)
        console = self.logger.handlers[0]
        console.setLevel(self.cfg.get("log_level", "INFO") if self.rank == 0 else "ERROR")
        if sys.stdout.isatty() or config_name(self.cfg) in (*SMALL_JOBS, *SMALL_JOBS.values()):
            quieten(console)
        self.logger.info(f"{config_name(self.cfg)} on {self.provenance['hardware']['device']}")
        for note in plan.notes:
            self.logger.info(note)

    @classmethod
    def from_cfg(cls, cfg: Config) -> "Runner":
        return cls.from_plan(plan_run(cfg if isinstance(cfg, Config) else Config(cfg)))

    @classmethod
    def from_plan(cls, plan: RunPlan) -> "Runner":
        # mmengine prints the config several times, and yapf takes a second for each.
        object.__setattr__(plan.cfg, "_format_python_code", False)
        with naming_bad_settings(), naming_memory_settings():
            return super().from_cfg.__func__(partial(cls, plan), plan.cfg)

    @property
    def detector(self) -> Any:
        return self.model.module if is_model_wrapper(self.model) else self.model

    def train(self) -> nn.Module:
        folder, resume = Path(self.work_dir), self.cfg.get("resume", False)
        with ExitStack() as stack:
            stack.enter_context(stopping_cleanly(self.work_dir))
            stack.enter_context(naming_bad_settings())
            stack.enter_context(naming_memory_settings("--batch, --imgsz or speed.cache_gb"))

            def claim() -> None:
                stack.enter_context(locked(folder))
                if checkpoint_to_resume(folder, resume) and not self.plan.stored.resumed:
                    raise UserError(f"another run began in {folder} meanwhile: try again")
                if self.plan.manifest:
                    self.plan.manifest.write(folder)

            from_first_rank(claim)
            self.logger.info(_length_of(self.plan))
            mode = self.cfg.speed.compile
            stack.enter_context(compiled(self.detector, mode, self.device, self.logger.info))
            stack.enter_context(speed.leaving_cores_to_the_loader(self.device))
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
        """Load the tested checkpoint, or this run's once it has trained, or `load_from`."""
        stored = self.plan.stored
        path = Path(self.work_dir, LAST) if self.history else self._load_from
        if stored.tested:
            self.card = load_for_scoring(self, stored.tested, stored.path)
        elif path:
            self.card = load_for_scoring(self, read_checkpoint(path), path)
        else:
            raise UserError("there are no weights to score: set load_from to a checkpoint")
        self._has_loaded = True

    def _init_model_weights(self) -> None:
        """Called once the loops and the optimiser exist: start afresh, fine-tune or resume."""
        stored = self.plan.stored
        if stored.resumed:
            self.resume(stored.path)
        else:
            if self.cfg.get("weights") and self._load_from:
                raise UserError("load_from and --weights both name starting weights: keep one")
            if stored.start:
                fine_tune(self, stored.start, stored.path)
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
            resumed = self.plan.stored.resumed
            amp = False if resumed and began_in_fp32(self.cfg, resumed.run) else self.cfg.speed.amp
            dtype = speed.amp_dtype(amp, self.device, log)
            if optimizer["type"] == "ConvMuon":
                optimizer.setdefault("bfloat16", dtype == "bfloat16")
            if dtype:
                log(f"Mixed precision: {dtype}")
            self.provenance["hardware"]["precision"] = dtype or "float32"
            optim_wrapper["amp_dtype"] = dtype
            optim_wrapper["total_batch"] = self.cfg.train_dataloader.batch_size * self.world_size
        return super().build_optim_wrapper(optim_wrapper)

    def build_evaluator(self, evaluator: Any) -> Any:
        metrics = evaluator.get("metrics", evaluator) if isinstance(evaluator, dict) else evaluator
        metrics = metrics if isinstance(metrics, list) else [metrics]
        built = DetectionEvaluator(metrics, self.card.origin_notes)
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


def _check_unpacked_settings(cfg: Config) -> None:
    """These are passed as keywords to code that no registry builds, some only after an epoch."""
    check_keywords(Runner.set_randomness, cfg.get("randomness") or {}, given=1)
    check_keywords(ModelEma, (cfg.get("train_cfg") or {}).get("ema") or {}, given=1)
    clipping = dict((cfg.get("optim_wrapper") or {}).get("clip_grad") or {})
    if clipping:
        by_value = clipping.pop("type", "norm") == "value"
        check_keywords(clip_grad_value_ if by_value else clip_grad_norm_, clipping, given=1)


def _length_of(plan: RunPlan) -> str:
    if plan.views is None:
        raise UserError("this runner was planned for a test, and cannot train")
    shares = "".join(f"; {n:,} from {name}" for name, n in plan.views.samples_by_source.items())
    return (
        f"Length: {plan.cfg.train_cfg.max_epochs} epochs of {len(plan.views):,} samples, at batch "
        f"{plan.cfg.train_dataloader.batch_size}{shares}"
    )
