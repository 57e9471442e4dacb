"""Keeping a class that an image does not label from being learned as background in it.

Only gradients change, so every head's own assignment and loss serve as they are. Inside a labelled
box all classes still learn: otherwise two classes that no source shares would never be told apart.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmrs.devices import upload
from mmrs.errors import UserError
from mmrs.geometry import Boxes

from .heads import AnchorFreeHead, BatchedYOLOv5Head, PicoDetHead, YOLOv10Head

Known = Callable[[Tensor], Tensor]


def spare_unlabelled(
    head: Any, outputs: Any, targets: Tensor, unlabelled: Tensor, size: Sequence[int]
) -> Any:
    """A head's outputs, through which no gradient makes an unlabelled class background.

    Args:
        targets: Rows of image, class and box, on the host.
        unlabelled: (B, classes), on the host.
        size: The input's height and width.
    """
    images = targets[:, 0].long().numpy()
    shares = Boxes.of(targets[:, 2:].numpy()).envelopes / [size[1], size[0], size[1], size[0]]

    def known(level: Tensor) -> Tensor:
        """(B, 1, classes, H, W): 1 where the class's absence is certain."""
        boxed = torch.from_numpy(boxed_cells(images, shares, len(level), *level.shape[2:]))
        boxed, labelled = (upload(mask, level.device) for mask in (boxed, ~unlabelled))
        return (boxed[:, None] | labelled[..., None, None])[:, None].to(level.dtype)

    if isinstance(head, YOLOv10Head):
        return tuple(_spare(head, own, known) for own in outputs)
    return _spare(head, outputs, known)


def _spare(head: Any, outputs: Any, known: Known) -> Any:
    classes = head.num_classes

    def by_class(level: Tensor) -> Tensor:
        return with_scaled_gradient(level.unflatten(1, (-1, classes)), known(level)).flatten(1, 2)

    def known_share(class_logits: Tensor) -> Tensor:
        """Objectness has no class, so it learns as far as the point looks like a labelled one."""
        chances = class_logits.detach().unflatten(1, (-1, classes)).sigmoid() + 1e-12
        return (chances * known(class_logits)).sum(2) / chances.sum(2)

    def by_share(levels: Sequence[Tensor], class_maps: Sequence[Tensor]) -> list[Tensor]:
        return [
            with_scaled_gradient(x, known_share(c)) for x, c in zip(levels, class_maps, strict=True)
        ]

    def joined(level: Tensor) -> Tensor:
        box, objectness, class_logits = level.unflatten(1, (3, -1)).split([4, 1, classes], 2)
        objectness = with_scaled_gradient(
            objectness, known_share(class_logits.flatten(1, 2))[:, :, None]
        )
        return torch.cat([box, objectness, class_logits], 2).flatten(1, 2)

    if isinstance(head, BatchedYOLOv5Head):
        return list(map(joined, outputs))
    if isinstance(head, AnchorFreeHead):
        return outputs[0], list(map(by_class, outputs[1]))
    if isinstance(head, PicoDetHead):
        return list(map(by_class, outputs[0])), by_share(outputs[1], outputs[0]), outputs[2]
    # Upstream's heads give their class maps first. Those with objectness give that third, and
    # train classes only at objects.
    if hasattr(head, "loss_conf") or any(level.shape[1] % classes for level in outputs[0]):
        raise UserError(
            f"{type(head).__name__} cannot train on datasets that label different classes. Choose "
            "another model, or drop the classes that they do not share with --rename."
        )
    if getattr(head, "loss_obj", None) is not None:
        return outputs[0], outputs[1], by_share(outputs[2], outputs[0]), *outputs[3:]
    return list(map(by_class, outputs[0])), *outputs[1:]


def with_scaled_gradient(values: Tensor, weight: Tensor) -> Tensor:
    """The same values, whose gradient is multiplied by `weight`."""
    return values.detach() + weight * (values - values.detach())


def boxed_cells(
    images: np.ndarray, shares: np.ndarray, batch: int, rows: int, columns: int
) -> np.ndarray:
    """(B, rows, columns): the cells that a box touches, given its envelope in shares of a side."""
    grid = np.array([columns, rows])
    left, top = np.floor(shares[:, :2] * grid).clip(0, grid).astype(int).T
    right, bottom = np.ceil(shares[:, 2:] * grid).clip(0, grid).astype(int).T
    edges = np.zeros((batch, rows + 1, columns + 1), np.int32)
    for y, x, sign in ((top, left, 1), (top, right, -1), (bottom, left, -1), (bottom, right, 1)):
        np.add.at(edges, (images, y, x), sign)
    return edges.cumsum(1).cumsum(2)[:, :-1, :-1] > 0
