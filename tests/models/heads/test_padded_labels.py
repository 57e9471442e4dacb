"""The losses of fixed shape that a CUDA graph replays, against the heads' ordinary ones."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mmyolo.registry import MODELS

from mmrs.geometry import Boxes

SIZE, CLASSES = (96, 128), 3
HEADS = {
    "yolov5": dict(type="BatchedYOLOv5Head"),
    "yolov7": dict(type="BatchedYOLOv7Head"),
    "anchor-free": dict(type="AnchorFreeHead"),
    "by level": dict(type="AnchorFreeHead", level_sides=[(0, 16), (12, 32), (24, 1e9)]),
    "rotated": dict(type="AnchorFreeHead", box_coder=dict(type="RotatedBoxCoder")),
}


def head_and_outputs(name, batch, spread=1.0):
    is_free = HEADS[name]["type"] == "AnchorFreeHead"
    strides = [4, 8, 16] if is_free else [8, 16, 32]
    kind = "AnchorFreeHeadModule" if is_free else "YOLOv5HeadModule"
    module = dict(type=kind, num_classes=CLASSES, in_channels=[8] * 3, featmap_strides=strides)
    head = MODELS.build(dict(HEADS[name], head_module=module))

    def maps(channels):
        shapes = [(batch, channels, SIZE[0] // s, SIZE[1] // s) for s in strides]
        return [(torch.randn(shape) * spread).requires_grad_() for shape in shapes]

    return head, (maps(head.coder.size), maps(CLASSES)) if is_free else maps(3 * (5 + CLASSES))


def turned(targets):
    corners = torch.from_numpy(Boxes(targets[:, 2:].numpy()).corners).float()
    centres, angle = corners.mean(1, keepdim=True), torch.rand(len(targets)) * 3
    turn = torch.stack([angle.cos(), angle.sin(), -angle.sin(), angle.cos()], 1).view(-1, 2, 2)
    return torch.cat([targets[:, :2], ((corners - centres) @ turn + centres).flatten(1)], 1)


def assert_same_loss(head, outputs, targets, batch):
    labels = head.pad_labels(targets, (batch, 3, *SIZE))
    padded, plain = head.padded_loss(outputs, labels), head.loss(outputs, targets)
    torch.testing.assert_close(padded, plain, rtol=1e-5, atol=1e-7)
    leaves = torch.utils._pytree.tree_leaves(outputs)
    gradients = (torch.autograd.grad(sum(each.values()), leaves) for each in (padded, plain))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize("name", HEADS)
@settings(max_examples=15)
@given(
    counts=st.lists(st.sampled_from([0, 1, 5, 30, 64, 65]), min_size=1, max_size=3),
    spread=st.sampled_from([0.0, 1.0, 4.0]),  # with none, candidates tie
    seed=st.integers(0, 99),
)
def test_padding_changes_no_loss_or_gradient(random_targets, name, counts, spread, seed):
    torch.manual_seed(seed)
    head, outputs = head_and_outputs(name, len(counts), spread)
    targets = random_targets(counts, SIZE, CLASSES, (2, 16))
    assert_same_loss(head, outputs, turned(targets) if name == "rotated" else targets, len(counts))


def test_nor_where_objects_that_fit_no_anchor_want_one_candidate(random_targets):
    """Each then takes the best candidate for its class, however far away that is."""
    for _ in range(5):
        specks, large = (
            random_targets([n], SIZE, CLASSES, s) for n, s in ((60, (1, 2)), (2, (9, 9)))
        )
        assert_same_loss(*head_and_outputs("yolov7", 1), torch.cat([specks, large]), 1)


@pytest.mark.parametrize("name", ["yolov5", "yolov7", "anchor-free"])
def test_nor_on_real_labels(simd_batches, name):
    for rows in simd_batches:
        targets = torch.cat([rows[:, :1], rows[:, 1:2] % CLASSES, rows[:, 2:] / 2], 1)
        assert_same_loss(*head_and_outputs(name, 4), targets, 4)


@pytest.mark.parametrize("name", ["yolov5", "yolov7", "anchor-free"])
def test_batches_share_a_few_shapes_and_their_loss_never_waits(random_targets, recorder, name):
    head, outputs = head_and_outputs(name, 2)
    labels = [
        head.pad_labels(random_targets(counts, SIZE, CLASSES, (2, 9)), (2, 3, *SIZE))
        for counts in ([0, 0], [64, 3], [1, 65], [128, 128])
    ]
    shapes = [[tensor.shape for tensor in each] for each in labels]
    assert shapes[0] == shapes[1] != shapes[2] == shapes[3]
    with recorder:
        head.padded_loss(outputs, labels[1])
    assert recorder.syncs == 0


@pytest.mark.parametrize(
    ("name", "counts", "sides"), [("yolov7", [600, 1], (2, 9)), ("anchor-free", [9, 9], (90, 99))]
)
def test_labels_that_do_not_fit_are_refused_and_never_cut(random_targets, name, counts, sides):
    targets = random_targets(counts, SIZE, CLASSES, sides)
    assert head_and_outputs(name, 2)[0].pad_labels(targets, (2, 3, *SIZE)) is None
