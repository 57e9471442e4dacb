"""Images that show the same view: copies, video frames, and tiles that share much of their ground.

Each image is reduced to a descriptor of texture. Sorting codes of the patches around its peaks
brings alike patches together, in time near linear. Two patches that agree on a shift propose a
pair, and the descriptors' correlation over their overlap decides. A copy may be resized,
recompressed, brightened, flipped, turned by quarters, shifted, or turned by a few degrees.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

SIDE = 64
UNIT = 32  # a descriptor's value where the texture has its usual strength
FAINTEST = 0.15  # grey levels; weaker texture is noise
REACH = 7  # of a patch, which is 8 x 8 samples
WEAKEST_PEAK, MOST_PEAKS = 1.2 * UNIT, 40
SKETCHES_AT_ONCE = 256
SORTINGS, MOST_DIFFERENT_BITS, SHIFT_TOLERANCE = 8, 13, 4
MOST_ZOOM = 1.3
# Correlations that are worth refining, and that settle it.
PROMISING, CONVINCING = 0.3, 0.75
# In pixels of a descriptor. One blob or one logo on a blank ground says nothing.
LEAST_SHARED_TEXTURE = 600


class Proposal(NamedTuple):
    one: int
    other: int
    turn: np.ndarray  # (2, 2) flips and quarter turns, from the first descriptor to the second
    shift: np.ndarray  # after the turn, as most patches have it
    points: np.ndarray  # (2, N, 2) of all the alike patches, the first's after the turn


class Patches(NamedTuple):
    image: np.ndarray  # (N,)
    point: np.ndarray  # (N, 2) x and y
    frame: np.ndarray  # (N, 2, 2): the flips and turn that bring the patch to its standard pose
    code: np.ndarray  # (N,) uint64: the signs of its samples in that pose


def descriptor(values: np.ndarray) -> np.ndarray:
    """(SIDE, SIDE) int8 from (H, W, bands) pixels: fine detail, at the same contrast everywhere."""
    if values.dtype != np.uint8:
        values = np.nan_to_num(values[..., :3].astype(np.float32), posinf=0, neginf=0)
    if values.shape[2] >= 3:
        grey = cv2.cvtColor(np.ascontiguousarray(values[..., :3]), cv2.COLOR_RGB2GRAY)
    else:
        grey = np.ascontiguousarray(values[..., 0])
    if grey.dtype != np.uint8:
        low, high = np.percentile(grey[:: 1 + len(grey) // 256], [2, 98]).tolist()
        span = high - low or 1
        grey = (grey.clip(low - span, high + span) - low) * (255 / span)
    if min(grey.shape) > 8 * SIDE:
        grey = cv2.resize(grey, (4 * SIDE, 4 * SIDE), interpolation=cv2.INTER_AREA)
    small = cv2.resize(grey.astype(np.float32), (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    smooth = cv2.GaussianBlur(small, (5, 5), 1)
    detail = smooth - cv2.blur(smooth, (7, 7))
    strength = np.sqrt(cv2.sqrBoxFilter(detail, cv2.CV_32F, (11, 11)) + FAINTEST**2)
    return cv2.divide(detail, strength, scale=UNIT, dtype=cv2.CV_8S)


def near_copies(descriptors: Sequence[np.ndarray]) -> Iterator[tuple[int, int]]:
    """Enough pairs of indices to link every set of near copies."""
    from scipy.cluster.hierarchy import DisjointSet

    linked = DisjointSet(range(len(descriptors)))
    for proposal in _proposals(_patches(descriptors), None):
        one, other = proposal[:2]
        if not linked.connected(one, other) and _holds(proposal, descriptors):
            linked.merge(one, other)
            yield one, other


def copies_among(descriptors: Sequence[np.ndarray], others: Sequence[np.ndarray]) -> dict[int, int]:
    """For each of `descriptors` that has a near copy among `others`, the index of one."""
    both, count = [*descriptors, *others], len(descriptors)
    found: dict[int, int] = {}
    for proposal in _proposals(_patches(both), count):
        if proposal.one not in found and _holds(proposal, both):
            found[proposal.one] = proposal.other - count
    return found


def _patches(descriptors: Sequence[np.ndarray]) -> Patches:
    parts = [
        _patches_of(np.stack(descriptors[start : start + SKETCHES_AT_ONCE]), start)
        for start in range(0, len(descriptors), SKETCHES_AT_ONCE)
    ]
    parts = parts or [_patches_of(np.zeros((1, SIDE, SIDE), np.int8), 0)]
    return Patches._make(map(np.concatenate, zip(*parts, strict=True)))


def _patches_of(stack: np.ndarray, first: int) -> Patches:
    heights = np.abs(stack).view(np.uint8)
    around = cv2.dilate(heights.reshape(-1, SIDE), np.ones((5, 5), np.uint8)).reshape(stack.shape)
    peaks = ((heights == around) & (heights >= WEAKEST_PEAK))[:, REACH:-REACH, REACH:-REACH]
    image, y, x = np.unravel_index(np.flatnonzero(peaks), peaks.shape)
    order = np.argsort(image << 8 | ~heights[image, y + REACH, x + REACH], kind="stable")
    order = order[np.arange(len(image)) - np.searchsorted(image, image) < MOST_PEAKS]
    image, y, x = image[order], y[order], x[order]
    windows = np.lib.stride_tricks.sliding_window_view(stack, (2 * REACH + 1,) * 2, axis=(1, 2))
    samples = windows[..., ::2, ::2][image, y, x]

    offsets = np.arange(-REACH, REACH + 1, 2)
    leans = np.stack([samples.sum(1) @ offsets, samples.sum(2) @ offsets], axis=1)
    flipped, swapped = leans < 0, np.abs(leans[:, 1]) > np.abs(leans[:, 0])
    signs = samples > 0
    signs[flipped[:, 0]] = signs[flipped[:, 0], :, ::-1]
    signs[flipped[:, 1]] = signs[flipped[:, 1], ::-1]
    signs[swapped] = signs[swapped].swapaxes(1, 2)
    frame = (np.eye(2) * np.where(flipped, -1, 1)[:, None]).astype(np.int8)
    frame[swapped] = frame[swapped, ::-1]
    # Scattered, so that any run of bits samples the whole patch.
    bits = np.packbits(signs.reshape(-1, 64).take(np.arange(64) * 27 % 64, axis=1), axis=1)
    point = (np.stack([x, y], axis=1) + REACH).astype(np.int16)
    return Patches((image + first).astype(np.int32), point, frame, bits.view("<u8")[:, 0])


def _alike(patches: Patches, count: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of alike patches: of any two images, or of one of the first `count` and a later one."""
    total = len(patches.code)
    indices, index_bits = np.arange(total, dtype=np.uint64), np.uint64(total.bit_length())
    found = [np.zeros(0, np.int64)]
    for turn in range(0, 64, 64 // SORTINGS):
        keys = (patches.code << np.uint64(turn)) | (patches.code >> np.uint64(-turn % 64))
        # With the index in a key's last bits, a plain sort replaces a much slower stable argsort.
        keys = np.sort(keys >> index_bits << index_bits | indices)
        order = (keys ^ (keys >> index_bits << index_bits)).view(np.int64)
        codes = patches.code[order]
        sides: list[tuple[slice | np.ndarray, slice | np.ndarray]]
        if count is None:
            sides = [(slice(None, -step), slice(step, None)) for step in (1, 2, 3)]
        else:
            is_own = patches.image[order] < count
            own, others = np.flatnonzero(is_own), np.flatnonzero(~is_own)
            after = np.searchsorted(others, own)
            steps = (-2, -1, 0, 1) if len(others) else ()
            sides = [(own, others.take(after + step, mode="clip")) for step in steps]
        for left, right in sides:
            near = np.flatnonzero(_bit_counts(codes[left] ^ codes[right]) <= MOST_DIFFERENT_BITS)
            a, b = order[left][near], order[right][near]
            found.append(np.minimum(a, b) * total + np.maximum(a, b))
    pairs = np.sort(np.concatenate(found))
    first, second = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], max(total, 1))
    # Most are chance likenesses, which no second pair of the same two images bears out.
    images = patches.image[first].astype(np.int64) << 32 | patches.image[second]
    _, same, votes = np.unique(images, return_inverse=True, return_counts=True)
    kept = (votes[same] > 1) & (patches.image[first] != patches.image[second])
    return first[kept], second[kept]


def _bit_counts(words: np.ndarray) -> np.ndarray:
    if hasattr(np, "bitwise_count"):  # NumPy 1 lacks it.
        return np.bitwise_count(words)
    u = np.uint64
    words = words - ((words >> u(1)) & u(0x5555555555555555))
    words = (words & u(0x3333333333333333)) + ((words >> u(2)) & u(0x3333333333333333))
    return ((words + (words >> u(4))) & u(0x0F0F0F0F0F0F0F0F)) * u(0x0101010101010101) >> u(56)


def _proposals(patches: Patches, count: int | None) -> Iterator[Proposal]:
    """One for each pair of images in which two patches agree, the best supported first."""
    a, b = _alike(patches, count)
    turns = patches.frame[b].swapaxes(1, 2) @ patches.frame[a]
    points = np.stack([(turns @ patches.point[a, :, None])[..., 0], patches.point[b]])
    shifts = points[1] - points[0]
    pairs = patches.image[a].astype(np.int64) << 32 | patches.image[b]
    poses = turns.reshape(-1, 4) @ [1, 3, 9, 27]
    order = np.lexsort((shifts[:, 1], shifts[:, 0], poses, pairs))
    pairs, poses, shifts, turns = pairs[order], poses[order], shifts[order], turns[order]
    points = points[:, order].astype(np.float32)
    seconded = (np.diff(pairs) == 0) & (np.diff(poses) == 0)
    runs = np.concatenate([[0], np.cumsum(~seconded)])
    seconded &= (np.abs(np.diff(shifts, axis=0)) <= SHIFT_TOLERANCE).all(1)
    starts, ends = np.flatnonzero(np.diff(seconded, prepend=False, append=False)).reshape(-1, 2).T
    best_first = ((starts + ends) // 2)[np.argsort(starts - ends, kind="stable")]
    for row in best_first[np.sort(np.unique(pairs[best_first], return_index=True)[1])]:
        one, other = divmod(int(pairs[row]), 1 << 32)
        first, last = np.searchsorted(runs, [runs[row], runs[row] + 1])
        yield Proposal(one, other, turns[row], shifts[row], points[:, first:last])


def _holds(proposal: Proposal, descriptors: Sequence[np.ndarray]) -> bool:
    one, other = (descriptors[index].astype(np.float32) for index in proposal[:2])
    if _agree(one, other, np.column_stack([proposal.turn, proposal.shift])):
        return True
    # A camera also turns and climbs.
    source, target = map(np.ascontiguousarray, proposal.points)
    fit = cv2.estimateAffinePartial2D(source, target, ransacReprojThreshold=1.5, maxIters=50)[0]
    if fit is None or not 1 / MOST_ZOOM < np.hypot(*fit[0, :2]) < MOST_ZOOM:
        return False
    return _agree(one, other, np.column_stack([fit[:, :2] @ proposal.turn, fit[:, 2]]))


def _agree(one: np.ndarray, other: np.ndarray, matrix: np.ndarray) -> bool:
    matrix = matrix.astype(np.float32)
    correlation = _correlation(one, other, matrix)
    if PROMISING <= correlation < CONVINCING:
        stop = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 15, 0.002)
        try:
            matrix = cv2.findTransformECC(one, other, matrix, cv2.MOTION_AFFINE, stop)[1]
        except cv2.error:  # It did not converge.
            return False
        correlation = _correlation(one, other, matrix)
    return correlation >= CONVINCING


def _correlation(one: np.ndarray, other: np.ndarray, matrix: np.ndarray) -> float:
    """Over their overlap, or 0 where that holds too little texture."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    moved, inside = (
        cv2.warpAffine(each, matrix, (SIDE, SIDE), flags=flags)
        for each in (other, np.ones_like(other))
    )
    both = np.stack([one * inside, moved])
    # Padding and frames make the same straight lines in unrelated images.
    for axis in (0, 1):
        weight = np.maximum(inside.sum(axis, keepdims=True), 1)
        both -= inside * both.sum(axis + 1, keepdims=True) / weight
    rows = both.reshape(2, -1)
    (own, shared), (_, theirs) = (rows @ rows.T).tolist()
    return shared / (own * theirs) ** 0.5 if shared >= LEAST_SHARED_TEXTURE * UNIT**2 else 0
