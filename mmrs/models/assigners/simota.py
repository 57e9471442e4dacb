"""YOLOv7's SimOTA, for a whole batch, in time that follows the number of objects.

The rule is mmyolo's. Each object takes its k cheapest candidates, where k is the sum of its ten
best IoUs, and a candidate taken twice goes to the object it is cheapest for. mmyolo prices every
candidate for every object of an image. But a candidate that misses the object costs 55 more than
a perfect one, so only those that overlap it are in the running. Objects are therefore cut into
small groups of neighbours, and a group meets only the candidates of the groups that reach it.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ..boxes import box_iou, decode_anchor_boxes
from .anchor_matching import Matches
from .chunks import padded_chunks, pair_budget

_TOP_K = 10
_IOU_WEIGHT = 3.0
_GROUP_SIZE = 16
_INDEX_BITS = 2**32 - 1
_NO_OFFER = torch.iinfo(torch.int64).max


@torch.no_grad()
def assign_simota(proposals: Matches, logits: Tensor, targets: Tensor, batch_area: int) -> Matches:
    """Choose positives among the candidates, with one device sync.

    Args:
        proposals: The result of `match_anchors`, whose positives are the candidates.
        logits: (predictions, 5 + classes) box, objectness and class logits.
        targets: (N, 6) rows of image, class, x1, y1, x2, y2, with N > 0.
        batch_area: Pixels in the whole batch, which only guides the grouping.

    Returns:
        The candidates, each with the object it went to, if any.
    """
    images, labels, corners = targets[:, 0].long(), targets[:, 1].long(), targets[:, 2:]
    members, is_member = _group_neighbours(images, corners, batch_area)

    # (groups, slots): the proposals of each group's members.
    slots = torch.arange(0, len(proposals.target), len(targets), device=targets.device)
    slots = (members[:, :, None] + slots).flatten(1)
    proposed = (proposals.positive[slots].view(*members.shape, -1) & is_member[..., None]).flatten(
        1
    )
    boxes = decode_anchor_boxes(
        logits[:, :4].index_select(0, proposals.prediction),
        proposals.cell,
        proposals.stride[:, None],
        proposals.anchor,
    )
    reaches = _reaching_groups(images[members], corners[members], boxes[slots], proposed)
    offered = proposed.sum(1)
    in_reach, order = (reaches * offered.int()).sum(1).sort(descending=True)
    *widths, total = torch.cat([in_reach, offered.sum()[None]]).tolist()

    # Group by group, so that each group's candidates are one run.
    chosen = slots.flatten()[(~proposed).flatten().byte().argsort(stable=True)[:total]]
    candidates = proposals.take(chosen)
    if not total:
        return candidates
    run_ends = offered.cumsum(0)
    boxes, corners = boxes[chosen].T.contiguous(), corners.T.contiguous()
    candidate_images = images[candidates.target]
    class_costs = _class_costs(logits[:, 4:].index_select(0, candidates.prediction))
    last_resort, best_offer = _without_overlap(class_costs, candidate_images, images, labels)

    claims = chosen.new_zeros(total)
    claimant = chosen.new_zeros(total)
    for chunk, width in padded_chunks(widths, pair_budget(targets.device) // _GROUP_SIZE):
        groups = order[chunk]
        objects = members[groups]  # (groups, members)
        nearby, is_nearby = _gather_runs(reaches[groups] * offered, run_ends, width)
        rivals_image = torch.where(is_nearby, candidate_images[nearby], -1)
        apart = images[objects][..., None] != rivals_image[:, None]  # (groups, members, width)

        iou = box_iou(corners[:, objects, None], boxes[:, nearby][:, :, None]).masked_fill_(
            apart, 0
        )
        costs = class_costs[nearby].transpose(1, 2)
        costs = costs.gather(1, labels[objects][..., None].expand(-1, -1, width))
        picks, takes = _pick(iou, costs, apart, nearby[:, None], last_resort[objects], total)
        takes &= is_member[groups][..., None]
        claims.index_add_(0, picks.flatten(), takes.flatten().long())
        claimant.index_add_(0, picks.flatten(), (takes * objects[..., None]).flatten())

        lowest, member = costs.min(1)
        offers = _keys(lowest, objects.gather(1, member))
        best_offer.scatter_reduce_(0, nearby.flatten(), offers.flatten(), "amin")

    owner = torch.where(claims > 1, best_offer & _INDEX_BITS, claimant)
    return candidates._replace(positive=claims > 0, target=owner)


@torch.no_grad()
def assign_simota_padded(
    proposals: Matches, logits: Tensor, targets: Tensor, is_real: Tensor, batch_area: int
) -> Matches:
    """The positives of `assign_simota`, in its order, with fixed shapes and no device sync.

    Every object is priced against every proposal of its image, so this suits few objects.

    Args:
        proposals: The result of `match_anchors`, in which padding proposes nothing.
        targets: (B * T, 6), with T rows for each image.
        is_real: (B, T), false for the rows that are padding.
    """
    (batch, room), device = is_real.shape, targets.device
    labels, corners = targets[:, 1].long().view(batch, room, 1), targets[:, 2:]
    first_rows = torch.arange(0, batch * room, room, device=device)[:, None]

    # The order of candidates settles ties, so it is that of `assign_simota`.
    strip_height = (batch_area * _GROUP_SIZE / is_real.sum().clamp(min=1).double()).sqrt().float()
    path = _along_path(corners, strip_height).view(batch, room).argsort(dim=1, stable=True)
    slots = torch.arange(0, len(proposals.target), len(targets), device=device)
    candidates = proposals.take(((first_rows + path)[..., None] + slots).flatten())
    width = room * len(slots)

    own = logits.index_select(0, candidates.prediction)
    boxes = decode_anchor_boxes(
        own[:, :4], candidates.cell, candidates.stride[:, None], candidates.anchor
    )
    apart = ~(candidates.positive.view(batch, 1, width) & is_real[..., None])  # (B, T, width)
    iou = box_iou(corners.T.reshape(4, batch, room, 1), boxes.T.reshape(4, batch, 1, width))
    costs = _class_costs(own[:, 4:]).view(batch, width, -1).transpose(1, 2)
    costs = costs.gather(1, labels.expand(-1, -1, width)).masked_fill_(apart, math.inf)
    last_resort = costs.argmin(2).masked_fill_(apart.all(2), width)
    indices = torch.arange(width, device=device)
    picks, takes = _pick(iou.masked_fill_(apart, 0), costs, apart, indices, last_resort, width)

    rows = torch.arange(room, device=device)[:, None]
    claims, claimant = (
        picks.new_zeros(batch, width).scatter_add_(1, picks.flatten(1), values.flatten(1))
        for values in (takes.long(), takes * rows)
    )
    owner = first_rows + torch.where(claims > 1, costs.argmin(1), claimant)
    return candidates._replace(positive=(claims > 0).flatten(), target=owner.flatten())


def _pick(
    iou: Tensor, costs: Tensor, apart: Tensor, indices: Tensor, last_resort: Tensor, total: int
) -> tuple[Tensor, Tensor]:
    """Each object's ten cheapest candidates, and which of them it takes.

    Args:
        iou: (groups, objects, candidates). It is used up.
        costs: The class costs, in that shape. The cost of the IoU is added to them in place.
        apart: Where the candidate is not one of the object's image.
        indices: The number of each candidate.
        last_resort: What an object takes if no candidate overlaps it: the number of its image's
            best one for its class, or at least `total` if there is none.
    """
    most = min(_TOP_K, iou.shape[2])
    best_ious = iou.topk(most).values
    _add_iou_cost(costs, iou).masked_fill_(apart, math.inf)
    picks = _keys(costs, indices).topk(most, largest=False).values
    picks &= _INDEX_BITS
    rank = torch.arange(most, device=picks.device)
    takes = (rank < best_ious.sum(2, keepdim=True).floor().clamp(min=1)) & (best_ious > 0)
    stranded = ~takes[..., 0] & (last_resort < total)
    picks[..., 0] = torch.where(stranded, last_resort, picks[..., 0])
    takes[..., 0] |= stranded
    return picks, takes


def _along_path(corners: Tensor, strip_height: Tensor | float) -> Tensor:
    """Integers that sort boxes along a path that snakes over an image, strip by strip."""
    x, y = ((corners[:, :2] + corners[:, 2:]) / 2).unbind(1)
    strip = (y / strip_height).long()
    return (strip << 22) + torch.where(strip % 2 == 0, x, -x).long()


def _group_neighbours(images: Tensor, corners: Tensor, batch_area: int) -> tuple[Tensor, Tensor]:
    """Objects as (groups, members) along a path that snakes over each image, and a padding mask."""
    count = len(images)
    strip_height = math.sqrt(batch_area * _GROUP_SIZE / count)
    path = ((images << 42) + _along_path(corners, strip_height)).argsort(stable=True)
    places = torch.arange(math.ceil(count / _GROUP_SIZE) * _GROUP_SIZE, device=images.device)
    places = places.view(-1, _GROUP_SIZE)
    return path[places.clamp(max=count - 1)], places < count


def _reaching_groups(images: Tensor, corners: Tensor, boxes: Tensor, proposed: Tensor) -> Tensor:
    """(groups, groups): whether the column's candidates may overlap the row's objects."""
    unused = ~proposed[..., None]
    first, last = images[:, :1], images[:, -1:]
    low = torch.cat([first, corners[..., :2].amin(1)], 1)
    high = torch.cat([last, corners[..., 2:].amax(1)], 1)
    reach_low = torch.cat([first, boxes[..., :2].masked_fill(unused, math.inf).amin(1)], 1)
    reach_high = torch.cat([last, boxes[..., 2:].masked_fill(unused, -math.inf).amax(1)], 1)
    reaches = torch.ones(len(low), len(low), dtype=torch.bool, device=low.device)
    for axis in range(3):
        reaches &= low[:, axis, None] <= reach_high[:, axis].contiguous()
        reaches &= high[:, axis, None] >= reach_low[:, axis].contiguous()
    reaches.diagonal().fill_(True)
    # A group that nothing reaches may still hold stranded objects, so its row must not be empty.
    return reaches.index_fill_(1, proposed.sum(1).argmax()[None], True)


def _gather_runs(lengths: Tensor, run_ends: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """Join runs of indices into rows of one width, and say which entries are not padding.

    Row r holds, for each run g, the `lengths[r, g]` indices that end at `run_ends[g]`.
    """
    ends = lengths.cumsum(1)
    places = torch.arange(width, device=lengths.device)
    is_real = places < ends[:, -1:]
    places = places.minimum(ends[:, -1:] - 1)
    run = torch.searchsorted(ends, places, right=True)
    return run_ends[run] - ends.gather(1, run) + places, is_real


def _class_costs(logits: Tensor) -> Tensor:
    """(M, classes) cross-entropy of sqrt(objectness * class score) with each one-hot label.

    Working with logarithms keeps it finite where the scores round to 0 or 1.
    """
    log_chances = F.logsigmoid(logits.float())
    log_yes = ((log_chances[:, :1] + log_chances[:, 1:]) / 2).clamp_(-1e4, -1e-7)
    log_no = log_yes.expm1().neg_().log_()
    return (log_no - log_no.sum(1, keepdim=True) - log_yes).clamp_(min=0)


def _add_iou_cost(costs: Tensor, iou: Tensor) -> Tensor:
    """In place, in both."""
    return costs.sub_(iou.add_(1e-8).log_(), alpha=_IOU_WEIGHT)


def _without_overlap(
    class_costs: Tensor, candidate_images: Tensor, images: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor]:
    """The choices that the class alone decides, for which groups of neighbours are no guide.

    Returns:
        For each object, its image's candidate of least class cost, or else a huge index. For each
        candidate, the key of the image's object that is cheapest for it if none overlaps it.
    """
    # An image stands under its first row of targets, as the number of images would need a sync.
    sorted_images, device = images.sort().values, images.device
    own_rows = torch.searchsorted(sorted_images, images)
    rows = torch.searchsorted(sorted_images, candidate_images)
    keys = _keys(class_costs, torch.arange(len(rows), device=device)[:, None])
    cheapest, first = keys.new_full((2, len(images), keys.shape[1]), _NO_OFFER)
    cheapest.scatter_reduce_(0, rows[:, None].expand_as(keys), keys, "amin")

    # Of an image's objects of one class, the first wins the tie.
    objects = torch.arange(len(images), device=device)
    first.view(-1).scatter_reduce_(0, own_rows * keys.shape[1] + labels, objects, "amin")
    costs = _add_iou_cost(class_costs.clone(), torch.zeros_like(class_costs))
    offers = _keys(costs, first[rows])  # the bits of _NO_OFFER cover any cost
    return cheapest[own_rows, labels] & _INDEX_BITS, offers.amin(1)


def _keys(costs: Tensor, indices: Tensor) -> Tensor:
    """Integers that sort by cost, then by index, and end in the index.

    Non-negative floats sort as their bits do. Two objects often propose the same prediction, and
    the index settles which copy is taken in the same way on every device.
    """
    return costs.view(torch.int32).long().bitwise_left_shift_(32).bitwise_or_(indices)
