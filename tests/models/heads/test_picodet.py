"""PicoDet's loss, against mmdet's losses on the assignment of mmyolo's assigners."""

import pytest
import torch
from mmdet.models.losses import DistributionFocalLoss, GIoULoss, VarifocalLoss
from mmdet.models.task_modules import MlvlPointGenerator
from mmyolo.models.task_modules.assigners import BatchATSSAssigner, BatchTaskAlignedAssigner

from mmrs.models.heads import PicoDetHead

STRIDES = [8, 16]


@pytest.mark.parametrize("epoch", [99, 100])
def test_loss_follows_the_specification(random_targets, epoch):
    module = dict(type="PicoDetHeadModule", num_classes=3, in_channels=8, featmap_strides=STRIDES)
    head, targets = PicoDetHead(module), random_targets([6], 96, 3, (16, 90))
    head.set_epoch(epoch, 300)
    grids = [(96 // stride, 96 // stride) for stride in STRIDES]
    outputs = [[torch.randn(1, channels, *grid) for grid in grids] for channels in (3, 1, 32)]

    classes, alignment, bins = (torch.cat([m[0].flatten(1).T for m in maps]) for maps in outputs)
    levels = MlvlPointGenerator(STRIDES).grid_priors(grids, device="cpu", with_stride=True)
    priors, bins = torch.cat(levels), bins.reshape(-1, 4, 8)
    centres, strides, outward = (
        priors[:, [0, 1, 0, 1]],
        priors[:, 2:3],
        torch.tensor([-1, -1, 1, 1]),
    )
    boxes = centres + outward * strides * (bins.softmax(2) @ torch.arange(8.0))
    scores = (classes.sigmoid() * alignment.sigmoid() + 1e-9).sqrt()
    torch.testing.assert_close(head.decode(outputs), (boxes[None], scores[None]))

    objects = targets[None, :, 1:2], targets[None, :, 2:], torch.ones(1, 6, 1)
    if epoch < 100:
        assigned = BatchATSSAssigner(3)(boxes[None], priors, list(map(len, levels)), *objects)
    else:
        assigned = BatchTaskAlignedAssigner(3, eps=1e-9)(
            boxes[None], scores[None], priors, *objects
        )
    wanted, quality = assigned["assigned_bboxes"][0], assigned["assigned_scores"][0]
    weights, total = quality.sum(1), quality.sum()
    sides = ((wanted - centres) * outward / strides).clamp(0, 6.9).flatten()
    expected = {
        "loss_cls": VarifocalLoss()(scores.logit(), quality, avg_factor=total),
        "loss_bbox": 2.5 * GIoULoss()(boxes, wanted, weights, avg_factor=total),
        "loss_dfl": 0.5
        * DistributionFocalLoss()(
            bins.flatten(0, 1), sides, weights.repeat_interleave(4), 4 * total
        ),
    }
    torch.testing.assert_close(head.loss(outputs, targets), expected, rtol=1e-4, atol=1e-5)
