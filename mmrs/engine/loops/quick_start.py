"""Starting a run from the quick learner's head, so that it has only to improve on that."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from mmrs.quick.features import Maps, padded
from mmrs.quick.head import Head
from mmrs.quick.learner import Learner
from mmrs.quick.windows import read_examples

if TYPE_CHECKING:
    from mmrs.engine.runner import Runner


class _Features:
    """What `FrozenNetwork` is to the learner, from a run's own network."""

    def __init__(self, runner: "Runner") -> None:
        self.model, self.casting = runner.detector, runner.optim_wrapper.casting

    @torch.no_grad()
    def maps(self, pixels: np.ndarray) -> Maps:
        batch = {"inputs": torch.from_numpy(padded(pixels))[None].permute(0, 3, 1, 2)}
        with self.casting():
            inputs = self.model.data_preprocessor(batch)["inputs"]
            levels = self.model.neck.features(self.model.backbone(inputs))
        return [level[0].permute(1, 2, 0).float().cpu().numpy() for level in levels]


def fit_quick_head(runner: "Runner") -> None:
    """Fit the hidden layer of the neck, and the head after it, to the training images."""
    card, records = runner.card, runner.data.records("train")
    resized = (card.img_scale / max(record.width, record.height) for record in records)
    zooms = runner.plan.zooms or [(zoom, zoom) for zoom in resized]
    rng = np.random.default_rng(runner.seed)
    examples = read_examples(records, zooms, card.classes, card.imagery, rng)
    runner.detector.eval()
    if learned := Learner(_Features(runner), len(card.classes), runner.seed).learn(examples):
        take_head(runner.detector, learned.head)
    runner.detector.train()


def take_head(detector: Any, head: Head) -> None:
    """Make the detector give the head's scores. It keeps the starter's boxes, which are better."""
    hidden, outputs = detector.neck.hidden, detector.bbox_head.head_module

    def assign(conv: torch.nn.Conv2d, weights: np.ndarray, biases: np.ndarray) -> None:
        conv.weight.data.copy_(torch.from_numpy(weights.T[..., None, None]))
        if conv.bias is not None:
            conv.bias.data.copy_(torch.from_numpy(biases))

    for conv, weights in zip(hidden, head.by_level([c.in_channels for c in hidden]), strict=True):
        assign(conv, weights, head.hidden_biases)
    assign(outputs.class_preds[0], head.output_weights[:, 4:], head.output_biases[4:])
