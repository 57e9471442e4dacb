"""Starting a model from the weights of another, which may have other classes and bands."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from mmrs.errors import UserError
from mmrs.imagery import Imagery
from mmrs.imagery.bands import RGB
from mmrs.models.card import ModelCard
from mmrs.models.detector import OneStageDetector
from mmrs.models.stems import filters_for, stem_convolutions

_LEAST_SHARE_MATCHED = 0.1


def load_matching(
    model: torch.nn.Module, weights: Mapping[str, Tensor], source: str | Path
) -> list[str]:
    """Take the tensors that fit, and return the names of the model's others."""
    # Anchors belong to the data, not to the weights.
    own = {name: t for name, t in model.state_dict().items() if not name.endswith(".anchors")}
    fitting = {
        n: weights[n] for n, t in own.items() if n in weights and weights[n].shape == t.shape
    }
    share = sum(t.numel() for t in fitting.values()) / sum(t.numel() for t in own.values())
    if share < _LEAST_SHARE_MATCHED:
        raise UserError(f"{source} is of another architecture: it fits {share:.0%} of this model")
    model.load_state_dict(fitting, strict=False)
    return [name for name in own if name not in fitting]


def for_bands(
    model: OneStageDetector, weights: Mapping[str, Tensor], had: Imagery, has: Imagery
) -> dict[str, Tensor]:
    """The first layer's tensors, with each band's filters in that band's new place."""
    old, new = _band_keys(had), _band_keys(has)
    if had.channels == has.channels and not (set(old) & set(new)):
        return {}
    stem = {id(conv.weight) for conv in stem_convolutions(model.backbone)}
    sources = [old.index(key) if key in old else None for key in new]
    return {
        name: filters_for(weights[name], had.channels, sources)
        for name, tensor in model.named_parameters()
        if id(tensor) in stem and name in weights and weights[name].shape[1] % had.channels == 0
    }


def _band_keys(imagery: Imagery) -> Sequence[str | int]:
    """One band, which is repeated, uses a picture's filters."""
    if imagery.bands is None or len(imagery.bands.numbers) == 1:
        return RGB
    return [
        name or number
        for number, name in zip(imagery.bands.numbers, imagery.bands.names, strict=True)
    ]


def for_classes(
    model: OneStageDetector,
    one_more: OneStageDetector,
    weights: Mapping[str, Tensor],
    card: ModelCard,
    classes: Sequence[str],
) -> dict[str, Tensor]:
    """The tensors that have rows for each class, with shared classes' rows in their new places.

    A new class starts from the mean row, which responds to objects of any kind. `one_more` is the
    model with one more class, whose shapes show where the rows are.
    """
    had, has, moved = len(card.classes), len(classes), {}
    larger = one_more.state_dict()
    for name, own in model.state_dict().items():
        axes = [axis for axis in range(own.ndim) if own.shape[axis] != larger[name].shape[axis]]
        if len(axes) != 1 or name not in weights or weights[name].ndim != own.ndim:
            continue
        (axis,) = axes
        # Each anchor has some rows for its box, and then one for each class.
        anchors = larger[name].shape[axis] - own.shape[axis]
        others = own.shape[axis] // anchors - has
        if others < 0 or weights[name].shape[axis] != anchors * (others + had):
            continue
        box, old = weights[name].unflatten(axis, (anchors, -1)).split([others, had], axis + 1)
        rows = [
            old.select(axis + 1, card.classes.index(each))
            if each in card.classes
            else old.mean(axis + 1)
            for each in classes
        ]
        moved[name] = torch.cat([box, torch.stack(rows, axis + 1)], axis + 1).flatten(
            axis, axis + 1
        )
    return moved


def for_boxes(model: OneStageDetector, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Between upright and rotated heads, whose first four rows agree. An angle starts at 0."""
    moved = {}
    for name, own in model.state_dict().items():
        if ".box_preds." in name and name in weights and weights[name].shape[1:] == own.shape[1:]:
            moved[name] = torch.cat([weights[name], torch.zeros_like(own, device="cpu")])[
                : len(own)
            ]
    return moved
