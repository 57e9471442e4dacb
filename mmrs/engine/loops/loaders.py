"""A run's loaders, built from its config around one cache."""

from functools import cached_property
from typing import Any

from mmengine.dist import all_gather_object

from mmrs.engine.distributed import ranks_on_this_machine, usable_workers
from mmrs.engine.loops.scoring import ScoredImages, ScoringLoader
from mmrs.engine.plan.run import RunPlan
from mmrs.errors import UserError
from mmrs.loading.cache import ImageCache, ram_budget
from mmrs.loading.per_image import PerImageLoader
from mmrs.loading.sources import TrainingViews, resized_view
from mmrs.loading.training import PlannedLoader, TrainLoader


class Loaders:
    def __init__(self, plan: RunPlan, rank: int = 0, world_size: int = 1) -> None:
        self.cfg, self.data, self.device = plan.cfg, plan.data, plan.device
        self.imagery, self.zooms = plan.card.imagery, plan.zooms
        self._views = plan.views
        self.ranks = {"rank": rank, "world_size": world_size}

    @cached_property
    def views(self) -> TrainingViews:
        """A test plans none, but a hook such as early stopping builds the training loop."""
        return self._views or TrainingViews(self.data, self.cfg.img_scale, None, (1,))

    @cached_property
    def cache(self) -> ImageCache:
        """Every rank asks for it at the same step. A machine's ranks use the first one's block."""
        scored = self.data.records("val") if self.cfg.val_cfg and self.zooms is None else []
        validated = [resized_view(record, self.cfg.img_scale) for record in scored]
        views = [*self.views.always, *validated, *self.views.empty]
        budget = min(all_gather_object(ram_budget(self.cfg.speed.cache_gb)))
        cache = ImageCache(views, budget, self.imagery)
        addresses = all_gather_object(cache.block.address)
        blocks = all_gather_object(next(filter(cache.block.join, addresses), None))
        if blocks.count(cache.block.address) < ranks_on_this_machine() or None in blocks:
            return ImageCache(views, budget / ranks_on_this_machine(), self.imagery)
        return cache

    def training(self) -> TrainLoader:
        cfg = self.cfg
        settings = {
            "dataset": self.views,
            "cache": self.cache,
            "device": self.device,
            "augmentation": cfg.get("augmentation") or {},
            "max_epochs": cfg.train_cfg.max_epochs,
            "seed": cfg.randomness.seed,
            **self._common("train"),
        }
        if cfg.get("boxes") == "rotated":
            if "pipeline" in settings["augmentation"]:
                raise UserError("mmdet's transforms take only upright boxes: drop the pipeline")
            settings["augmentation"] = {"rotate": 180, **settings["augmentation"]}
        elif settings["augmentation"].get("rotate"):
            raise UserError(
                "augmentation.rotate needs --boxes rotated: it would enlarge upright boxes"
            )
        if "pipeline" in settings["augmentation"]:
            return PerImageLoader(**settings)
        return PlannedLoader(
            **settings,
            renderer=cfg.speed.renderer,
            gpu_cache_gb=cfg.speed.gpu_cache_gb,
        )

    def scoring(self, role: str) -> ScoringLoader:
        cache = None if role == "test" else self.cache  # a test reads each image once
        images = ScoredImages(self.data, role)
        return ScoringLoader(images, cache, **self._common(role))

    def _common(self, role: str) -> dict[str, Any]:
        loader = self.cfg[f"{role}_dataloader"]
        if unknown := sorted(set(loader) - {"batch_size", "num_workers"}):
            raise UserError(
                f"{role}_dataloader takes batch_size and num_workers, not {unknown[0]}. The "
                "dataset is set in `data`, and transforms in `augmentation.pipeline`."
            )
        return {
            "img_scale": self.cfg.img_scale,
            "batch_size": loader.batch_size,
            "num_workers": usable_workers(loader.num_workers, self.device),
            **self.ranks,
        }
