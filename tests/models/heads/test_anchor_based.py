"""The batched YOLOv5 and YOLOv7 heads, against mmyolo's."""

import copy
from collections import Counter

import pytest
import torch
from mmengine import ConfigDict
from mmyolo.registry import MODELS

from mmrs.errors import UserError
from mmrs.models.assigners import simota
from mmrs.models.heads import upstream
from mmrs.models.heads.base import flatten_levels

ANCHORS = [
    [(12, 16), (19, 36), (40, 28)],
    [(36, 75), (76, 55), (72, 146)],
    [(142, 110), (192, 243), (459, 401)],
]
STRIDES = [8, 16, 32]
VERSIONS = ["YOLOv5", "YOLOv7"]


def our_head(version, classes, anchors=ANCHORS):
    module = dict(type=f"{version}HeadModule", num_classes=classes, in_channels=[8, 8, 8])
    return MODELS.build(dict(type=f"Batched{version}Head", head_module=module, anchors=anchors))


def stock_head(version, classes, size, anchors=ANCHORS):
    """With the weights that mmyolo's configs derive from the classes and the input size."""
    cross_entropy = dict(type="mmdet.CrossEntropyLoss", use_sigmoid=True)
    settings = ConfigDict(
        type=f"{version}Head",
        head_module=dict(type=f"{version}HeadModule", num_classes=classes, in_channels=[8, 8, 8]),
        prior_generator=dict(type="mmdet.YOLOAnchorGenerator", base_sizes=anchors, strides=STRIDES),
        loss_cls=dict(cross_entropy, loss_weight=0.5 * classes / 80),
        loss_obj=dict(cross_entropy, loss_weight=size[0] * size[1] / 640**2),
    )
    if version == "YOLOv7":
        settings.simota_candidate_topk = 10
    return MODELS.build(settings)


def random_maps(batch, size, classes, spread=1.0):
    shapes = [(batch, 3 * (5 + classes), size[0] // s, size[1] // s) for s in STRIDES]
    return [(torch.randn(shape) * spread).requires_grad_() for shape in shapes]


def as_stock_outputs(stock, maps):
    split = [stock.head_module.forward_single(level, lambda x: x) for level in maps]
    return tuple(zip(*split, strict=True))


@pytest.fixture
def first_index_wins_ties(monkeypatch):
    """mmyolo leaves it to `topk` which copy of a twice-proposed prediction an object takes."""

    def topk(values, k, dim=-1, largest=True):
        ordered = values.sort(dim=dim, descending=largest, stable=True)
        return ordered.values.narrow(dim, 0, k), ordered.indices.narrow(dim, 0, k)

    monkeypatch.setattr(torch, "topk", topk)


def our_positives(head, maps, targets):
    logits = flatten_levels(maps, 5 + head.num_classes).flatten(0, 1).detach()
    matches = head.assign(maps, logits, targets)
    matches = matches.take(matches.positive.nonzero()[:, 0])
    columns = [targets[matches.target, 0], matches.level, matches.prediction % 3, *matches.cell.T]
    return Counter(map(tuple, torch.stack([*columns, matches.target], 1).long().tolist()))


def stock_simota_positives(stock, maps, targets, size):
    classes, boxes, objectness = as_stock_outputs(stock, maps)
    normalised = stock._convert_gt_to_norm_format(targets.clone(), [{"batch_input_shape": size}])
    predictions = stock._merge_predict_results(boxes, objectness, classes)
    result = stock.assigner(
        predictions, normalised, size, stock.priors_base_sizes, stock.grid_offset
    )
    row_of = {tuple(row): index for index, row in enumerate(normalised[0].tolist())}
    positives = Counter()
    for level in range(3):
        places, objects = result["mlvl_positive_infos"][level], result["mlvl_targets_normed"][level]
        for (image, *place), row in zip(places.tolist(), objects.tolist(), strict=True):
            positives[(image, level, *place, row_of[tuple(row)])] += 1
    return positives


def assert_same_as_stock(version, targets, batch, size, classes, spread=1.0, anchors=ANCHORS):
    ours, stock = our_head(version, classes, anchors), stock_head(version, classes, size, anchors)
    maps = random_maps(batch, size, classes, spread)
    losses = ours.loss(maps, targets)
    expected = upstream.loss(stock, as_stock_outputs(stock, maps), targets, (batch, 3, *size))
    if version == "YOLOv7" and len(targets):
        positives = stock_simota_positives(stock, maps, targets, size)
        assert our_positives(ours, maps, targets) == positives
    torch.testing.assert_close(losses, {k: v[0] for k, v in expected.items()}, rtol=1e-4, atol=1e-6)
    gradients = [torch.autograd.grad(sum(each.values()), maps) for each in (losses, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-6)


@pytest.mark.usefixtures("first_index_wins_ties")
@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    ("counts", "size", "classes", "sides", "spread"),
    [
        ([5, 0, 9], (128, 128), 15, (8, 100), 1.0),
        ([0, 0], (64, 64), 3, (8, 40), 1.0),
        ([1], (64, 64), 1, (20, 40), 1.0),
        ([120, 3, 70], (256, 256), 8, (4, 40), 0.3),
        ([60, 60], (128, 256), 2, (3, 200), 2.0),
        ([40, 40], (256, 256), 4, (1, 8), 1.0),  # most fit no anchor
        ([3, 3], (64, 64), 4, (1, 2), 1.0),  # none does
    ],
)
def test_random_batches_match_mmyolo(random_targets, version, counts, size, classes, sides, spread):
    targets = random_targets(counts, size, classes, sides)
    assert_same_as_stock(version, targets, len(counts), size, classes, spread)


@pytest.mark.usefixtures("first_index_wins_ties")
@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("anchor_scale", [1, 0.25])
def test_real_batches_match_mmyolo(simd_batches, version, anchor_scale):
    anchors = (torch.tensor(ANCHORS) * anchor_scale).tolist()
    for targets in simd_batches:
        assert_same_as_stock(version, targets, 4, (256, 256), 15, 0.5, anchors)


def test_chunking_does_not_change_the_positives(random_targets, monkeypatch):
    head, maps = our_head("YOLOv7", 4), random_maps(2, (256, 256), 4)
    targets = random_targets([90, 50], 256, 4)
    whole = our_positives(head, maps, targets)
    monkeypatch.setattr(simota, "pair_budget", lambda device: 1)
    assert our_positives(head, maps, targets) == whole


@pytest.mark.parametrize("version", VERSIONS)
def test_a_crowded_batch_takes_one_sync_and_no_large_tensor(
    random_targets, recorder, version, monkeypatch
):
    head, maps = our_head(version, 8), random_maps(2, (512, 512), 8)
    targets = random_targets([1500, 1500], 512, 8, (4, 16))

    def tolist(tensor, tolist=torch.Tensor.tolist):
        recorder.syncs += 1
        return tolist(tensor)

    monkeypatch.setattr(torch.Tensor, "tolist", tolist)
    with recorder:
        head.loss(maps, targets)
    assert recorder.syncs == 1
    # One image's objects by its candidates would be over 10 million.
    assert recorder.largest < 1_000_000


@pytest.mark.parametrize("logit", [-200.0, 200.0])
def test_saturated_scores_assign_as_equal_scores_do(random_targets, logit):
    head, targets = our_head("YOLOv7", 3), random_targets([20], 128, 3, (10, 60))
    plain = [level.detach() for level in random_maps(1, (128, 128), 3)]
    saturated = copy.deepcopy(plain)
    for maps, value in ((plain, 0.0), (saturated, logit)):
        for level in maps:
            level.unflatten(1, (3, 8))[:, :, 4:] = value
    assert our_positives(head, saturated, targets) == our_positives(head, plain, targets)
    assert all(loss.isfinite() for loss in head.loss(saturated, targets).values())


def test_overflowed_outputs_give_a_loss_that_the_grad_scaler_can_skip(random_targets):
    maps = [level.detach().fill_(torch.nan) for level in random_maps(2, (64, 64), 3)]
    losses = our_head("YOLOv7", 3).loss(maps, random_targets([20, 5], 64, 3))
    assert losses["loss_obj"].isnan()


@pytest.mark.parametrize("version", VERSIONS)
def test_decoding_matches_mmyolo(version):
    stock, maps = stock_head(version, 5, (64, 96)), random_maps(2, (64, 96), 5)
    expected = upstream.decode(stock, as_stock_outputs(stock, maps))
    torch.testing.assert_close(our_head(version, 5).decode(maps), expected, rtol=1e-5, atol=1e-3)


def test_stored_anchors_drive_loss_and_decoding(random_targets):
    anchors = torch.tensor(ANCHORS) / 3
    fitted, maps = our_head("YOLOv7", 3, anchors.tolist()), random_maps(1, (64, 64), 3)
    targets = random_targets([8], 64, 3)
    assert not fitted.fits_anchors

    def used_head():
        head = our_head("YOLOv7", 3, "fit")
        assert head.fits_anchors
        assert not head.decode(maps)[0].allclose(fitted.decode(maps)[0])
        head.loss(maps, targets)
        return head

    loaded, averaged, assigned = used_head(), used_head(), used_head()
    loaded.load_state_dict(fitted.state_dict())
    averaged.state_dict()["anchors"].copy_(anchors)
    assigned.set_anchors(anchors.numpy())
    moved = copy.deepcopy(loaded).to(torch.float64).to(torch.float32)
    for head in (loaded, averaged, assigned, moved):
        torch.testing.assert_close(head.decode(maps), fitted.decode(maps))
        torch.testing.assert_close(head.loss(maps, targets), fitted.loss(maps, targets))


@pytest.mark.parametrize("anchors", ["auto", None, ANCHORS[:2], [[(0, 4)] * 3] * 3, [[1], [1, 2]]])
def test_bad_anchors_are_refused(anchors):
    with pytest.raises(UserError, match="3 levels of 3 positive"):
        our_head("YOLOv5", 3, anchors)


def test_unmatched_count_is_the_boxes_without_a_positive(random_targets):
    head, targets = our_head("YOLOv5", 3), random_targets([200], 256, 3, (1, 30))
    matched = {key[-1] for key in our_positives(head, random_maps(1, (256, 256), 3), targets)}
    assert 0 < head.count_unmatched(targets[:, 4:] - targets[:, 2:4]) == 200 - len(matched)
