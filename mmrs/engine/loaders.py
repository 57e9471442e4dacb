"""A run's loaders, built from its config around one cache."""

from typing import Any

import torch
from mmengine import Config

from mmrs.datasets import LabelledData
from mmrs.engine.devices import ranks_on_this_machine, usable_workers
from mmrs.errors import UserError
from mmrs.loading.cache import ImageCache, ram_budget
from mmrs.loading.per_image import PerImageLoader
from mmrs.loading.scoring import ScoredImages, ScoringLoader
from mmrs.loading.sources import TrainingViews
from mmrs.loading.training import PlannedLoader, TrainLoader


class Loaders:
    def __init__(
        self,
        cfg: Config,
        data: LabelledData,
        device: torch.device,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        self.cfg, self.data, self.device = cfg, data, device
        self.ranks = {"rank": rank, "world_size": world_size}
        self.cache = ImageCache(ram_budget(cfg.speed.cache_gb) / ranks_on_this_machine())

    def training(self) -> TrainLoader:
        cfg = self.cfg
        settings = {
            "dataset": TrainingViews(self.data, cfg.img_scale, cfg.data.mode),
            "augmentation": cfg.get("augmentation") or {},
            "max_epochs": cfg.train_cfg.max_epochs,
            "seed": cfg.randomness.seed,
            **self._common("train"),
        }
        if "pipeline" in settings["augmentation"]:
            return PerImageLoader(**settings)
        return PlannedLoader(
            **settings,
            device=self.device,
            renderer=cfg.speed.renderer,
            gpu_cache_gb=cfg.speed.gpu_cache_gb,
        )

    def scoring(self, role: str) -> ScoringLoader:
        # A test reads each image once.
        settings: dict[str, Any] = {
            **self._common(role),
            "cache": ImageCache(0) if role == "test" else self.cache,
        }
        return ScoringLoader(ScoredImages(self.data, role), mode=self.cfg.data.mode, **settings)

    def _common(self, role: str) -> dict[str, Any]:
        loader = self.cfg[f"{role}_dataloader"]
        if unknown := sorted(set(loader) - {"batch_size", "num_workers"}):
            raise UserError(
                f"{role}_dataloader takes batch_size and num_workers, not {unknown[0]}. The "
                "dataset is set in `data`, and transforms in `augmentation.pipeline`."
            )
        return {
            "cache": self.cache,
            "img_scale": self.cfg.img_scale,
            "batch_size": loader.batch_size,
            "num_workers": usable_workers(loader.num_workers),
            **self.ranks,
        }
