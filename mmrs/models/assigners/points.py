"""The task-aligned and ATSS assigners, with mmyolo's interface and results in bounded memory.

mmyolo's hold images x objects x topk x points integers. These take a few objects at a time, and
keep only the pairs that are still in the running.

Arguments are named as mmyolo's heads pass them: predictions are (B, P, ...), `priors` is (P, 4)
rows of x, y and the stride twice, and objects are padded to (B, N, ...) with `pad_bbox_flag`
marking the real ones. Within, objects and points are numbered across the whole batch.
"""

from collections.abc import Callable, Iterable, Sequence

import torch
import torch.nn.functional as F
from mmyolo.models.losses import bbox_overlaps
from mmyolo.registry import TASK_UTILS
from torch import Tensor, nn

from ..coders import UprightBoxCoder
from .candidates import Candidates
from .chunks import pair_budget

Overlap = Callable[[Tensor, Tensor], Tensor]
Claims = tuple[Tensor, Tensor, Tensor]  # pairs of an object and a point, and which of them count


_iou = UprightBoxCoder().overlap


def _clamped_ciou(predicted: Tensor, objects: Tensor) -> Tensor:
    return bbox_overlaps(predicted, objects, iou_mode="ciou", bbox_format="xyxy").clamp(min=0)


@TASK_UTILS.register_module()
class BoundedTaskAlignedAssigner(nn.Module):
    """Each object takes the `topk` points inside it with the best score^alpha * overlap^beta."""

    def __init__(
        self,
        topk: int = 13,
        alpha: float = 1.0,
        beta: float = 6.0,
        eps: float = 1e-7,
        use_ciou: bool = False,
        coder: UprightBoxCoder | None = None,
    ) -> None:
        super().__init__()
        self.topk, self.alpha, self.beta, self.eps = topk, alpha, beta, eps
        self.overlap = _clamped_ciou if use_ciou else (coder or UprightBoxCoder()).overlap

    @torch.no_grad()
    def forward(
        self,
        pred_bboxes: Tensor,
        pred_scores: Tensor,
        priors: Tensor,
        gt_labels: Tensor,
        gt_bboxes: Tensor,
        pad_bbox_flag: Tensor,
    ) -> dict[str, Tensor]:
        boxes, labels = gt_bboxes.flatten(0, 1), gt_labels.flatten().long()
        x, y = priors[:, :2].T.contiguous()

        def inside(objects: Tensor) -> Candidates:
            rows, points = _contains(boxes[objects], x, y).nonzero().unbind(1)
            points = points + objects[rows] // gt_bboxes.shape[1] * len(priors)
            return Candidates(objects, rows, points)

        candidates = map(inside, _object_chunks(pad_bbox_flag, priors))
        objects, points, quality = self.match(
            pred_bboxes, pred_scores, boxes, labels, _rows_by_image(gt_bboxes), candidates
        )
        return _dense(pred_scores.shape, points, labels[objects], boxes[objects], quality)

    @torch.no_grad()
    def match(
        self,
        pred_bboxes: Tensor,
        pred_scores: Tensor,
        boxes: Tensor,
        labels: Tensor,
        by_image: Tensor,
        candidates: Iterable[Candidates],
        is_real: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Each positive's object, point and target score, with one device sync.

        Args:
            boxes, labels: The objects of the whole batch.
            by_image: (B, N) rows of `boxes`, in which an image's objects may be repeated.
            is_real: False for the rows of `boxes` that are padding. With it there is no sync, and
                the positives are followed by pairs whose score is 0, up to a fixed number.
        """
        predicted, scores = pred_bboxes.flatten(0, 1), pred_scores.flatten(0, 1)

        def align(objects: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
            overlap = self.overlap(predicted[points], boxes[objects])
            return scores[points, labels[objects]] ** self.alpha * overlap**self.beta, overlap

        def claim(pairs: Candidates) -> Claims:
            objects = pairs.objects[pairs.rows]
            alignment, _ = align(objects, pairs.points)
            order = alignment.argsort(descending=True, stable=True)
            order = order[pairs.rows[order].argsort(stable=True)]
            # `rows` was already sorted, so each object's pairs still start where they did.
            rank = torch.arange(len(order), device=order.device)
            rank -= torch.searchsorted(pairs.rows, pairs.rows)
            counts = (rank < self.topk) & (alignment[order] > 0)
            if is_real is not None:
                counts &= is_real[objects]
            kept = _true_first(counts, self.topk * len(pairs.objects))
            return objects[kept], pairs.points[order[kept]], counts[kept]

        claims = map(claim, candidates)
        is_padded = is_real is not None
        objects, points = _settle(claims, pred_bboxes, boxes, by_image, self.overlap, is_padded)
        alignment, overlap = align(objects, points)
        if is_padded:
            is_padding = points < 0
            alignment, overlap = (x.masked_fill(is_padding, 0) for x in (alignment, overlap))
            # Spread out, since a GPU adds up the gradients of one point one after another.
            spread = torch.arange(len(points), device=points.device) % len(predicted)
            points = torch.where(is_padding, spread, points)
        best_alignment, best_overlap = (
            boxes.new_zeros(len(boxes)).scatter_reduce_(0, objects, values, "amax")[objects]
            for values in (alignment, overlap)
        )
        return objects, points, alignment * best_overlap / (best_alignment + self.eps)


@TASK_UTILS.register_module()
class BoundedATSSAssigner(nn.Module):
    """Each object takes those of each level's `topk` nearest points whose squares fit it well.

    A point's square is five strides wide, and fits well if its IoU is a standard deviation above
    the mean of the object's candidates. The target score is the predicted box's IoU.
    """

    def __init__(self, num_classes: int, topk: int = 9) -> None:
        super().__init__()
        self.num_classes, self.topk = num_classes, topk

    @torch.no_grad()
    def forward(
        self,
        pred_bboxes: Tensor,
        priors: Tensor,
        num_level_priors: Sequence[int],
        gt_labels: Tensor,
        gt_bboxes: Tensor,
        pad_bbox_flag: Tensor,
    ) -> dict[str, Tensor]:
        boxes, labels = gt_bboxes.flatten(0, 1), gt_labels.flatten().long()
        centres, reach = priors[:, :2], priors[:, 2:] * 2.5
        squares = torch.cat([centres - reach, centres + reach], 1)
        x, y = centres.T.contiguous()

        def claim(objects: Tensor) -> Claims:
            chunk = boxes[objects]
            middle = (chunk[:, :2] + chunk[:, 2:]) / 2
            distances = ((middle[:, :1] - x).square() + (middle[:, 1:] - y).square()).sqrt()
            nearest, start = [], 0
            for level in distances.split(list(num_level_priors), 1):
                count = min(self.topk, level.shape[1])
                nearest.append(start + level.topk(count, largest=False).indices)
                start += level.shape[1]
            near = torch.cat(nearest, 1)
            iou = _iou(squares[near], chunk[:, None])
            # Not `std`, which warns when there is no object.
            mean = iou.mean(1, keepdim=True)
            deviation = (iou - mean).norm(dim=1, keepdim=True) / (iou.shape[1] - 1) ** 0.5
            chosen = (iou > mean + deviation) & _contains(chunk, x[near], y[near])
            objects = objects[:, None].expand_as(near)
            points = near + objects // gt_bboxes.shape[1] * len(priors)
            return objects.flatten(), points.flatten(), chosen.flatten()

        claims = map(claim, _object_chunks(pad_bbox_flag, priors))
        by_image = _rows_by_image(gt_bboxes)
        objects, points = _settle(claims, squares.expand_as(pred_bboxes), boxes, by_image, _iou)
        quality = _iou(pred_bboxes.flatten(0, 1)[points], boxes[objects])
        shape = (*pred_bboxes.shape[:2], self.num_classes)
        return _dense(shape, points, labels[objects], boxes[objects], quality)


def count_missed_boxes(sizes: Tensor, strides: Sequence[int]) -> int:
    """About how many boxes of these (N, 2) sizes contain no point, if they fall at random."""
    hits = torch.stack([(sizes / stride).clamp(max=1).prod(1) for stride in strides]).sum(0)
    return round(float((1 - hits).clamp(min=0).sum()))


def _object_chunks(pad_bbox_flag: Tensor, priors: Tensor) -> tuple[Tensor, ...]:
    objects = pad_bbox_flag.flatten().nonzero()[:, 0]
    return objects.split(max(1, 4 * pair_budget(priors.device) // len(priors)))


def _contains(boxes: Tensor, x: Tensor, y: Tensor) -> Tensor:
    x1, y1, x2, y2 = boxes.T[..., None]
    return (x > x1) & (x < x2) & (y > y1) & (y < y2)


def _rows_by_image(padded: Tensor) -> Tensor:
    return torch.arange(padded.shape[:2].numel(), device=padded.device).view(padded.shape[:2])


def _true_first(mask: Tensor, count: int) -> Tensor:
    """`count` indices, those of true entries first and in order. `nonzero` would wait for a GPU."""
    return (~mask).byte().argsort(stable=True)[:count]


def _settle(
    claims: Iterable[Claims],
    point_boxes: Tensor,
    boxes: Tensor,
    by_image: Tensor,
    overlap: Overlap,
    is_padded: bool = False,
) -> tuple[Tensor, Tensor]:
    """One object for each claimed point, in order of the points.

    As in mmyolo, a point claimed twice goes to whichever of the image's objects its box overlaps
    most, even one that made no claim. If `is_padded`, the result has a row for every claim, of
    which the unused come last and have the point -1.
    """
    claimants, claimed, counts = (torch.cat(parts) for parts in zip(*claims, strict=True))
    claimed, order = torch.where(counts, claimed, -1).sort()
    # Sorted, the claims on one point are neighbours. Those that do not count come first.
    padded = F.pad(claimed, (1, 1), value=-1)
    is_first = claimed != padded[:-2]
    is_contested = is_first & (claimed == padded[2:])
    if is_padded:  # the most that there can be
        total, contested = len(claimed), len(claimed) // 2
    else:
        total, contested = torch.stack([is_first, is_contested]).sum(1).tolist()
    objects, per_image = claimants[order], point_boxes.shape[1]
    if contested:
        chunk = max(1, pair_budget(claimed.device) // by_image.shape[1])
        for rows in _true_first(is_contested, contested).split(chunk):
            images, local = claimed[rows] // per_image, claimed[rows] % per_image
            rivals = by_image[images]
            overlaps = overlap(point_boxes[images, local][:, None], boxes[rivals])
            winners = rivals.gather(1, overlaps.argmax(1, keepdim=True))[:, 0]
            objects[rows] = torch.where(is_contested[rows], winners, objects[rows])
    firsts = _true_first(is_first, total)
    return objects[firsts], torch.where(is_first, claimed, -1)[firsts]


def _dense(
    shape: Sequence[int], points: Tensor, labels: Tensor, boxes: Tensor, quality: Tensor
) -> dict[str, Tensor]:
    """mmyolo's result, with a row for every point, from the positives."""
    batch, per_image, num_classes = shape
    total = batch * per_image
    result = {
        "assigned_labels": labels.new_full((total,), num_classes).index_copy_(0, points, labels),
        "assigned_bboxes": boxes.new_zeros(total, 4).index_copy_(0, points, boxes),
        "assigned_scores": boxes.new_zeros(total, num_classes).index_put_(
            (points, labels), quality
        ),
        "fg_mask_pre_prior": boxes.new_zeros(total, dtype=torch.bool).index_fill_(0, points, True),
    }
    return {name: values.unflatten(0, (batch, per_image)) for name, values in result.items()}
