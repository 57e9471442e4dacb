import numpy as np
import pytest

from mmrs.evaluation import score
from mmrs.evaluation.bootstrap import (
    draw_images,
    paired_interval,
    resampled_scores,
    widened_for_seeds,
)
from mmrs.evaluation.matching import Matcher


def with_copies(labels, results, counts):
    """The test set with each image repeated as often as it was drawn."""
    ids = np.repeat(sorted(image["id"] for image in labels["images"]), counts)

    def copied(entries):
        return [
            {**entry, "image_id": new}
            for new, old in enumerate(ids)
            for entry in entries
            if entry["image_id"] == old
        ]

    images = [{"id": new} for new in range(len(ids))]
    return {**labels, "images": images, "annotations": copied(labels["annotations"])}, copied(
        results
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_resample_scores_as_the_repeated_images_do(scene, seed):
    labels, tied = scene(seed, images=5, most=8)
    results = [{**r, "score": r["score"] + n * 1e-7} for n, r in enumerate(tied)]
    draws = draw_images(5, resamples=6)
    assert (draws.sum(axis=0) == 5).all()
    resampled = resampled_scores(Matcher(labels, results), draws)
    expected = [score(*with_copies(labels, results, counts)) for counts in draws.T]
    for key in ("AP", "AP50"):
        assert resampled[key] == pytest.approx([e[key] for e in expected if e[key] is not None])


def test_the_interval_separates_a_real_gain_from_noise(scene):
    labels, results = scene(0, images=40)
    random = np.random.default_rng(0)

    def ap50(kept_share):
        kept = [result for result in results if random.random() < kept_share]
        return [resampled_scores(Matcher(labels, kept), draw_images(40, 200))["AP50"]]

    good, as_good, poor = ap50(0.9), ap50(0.9), ap50(0.4)
    assert paired_interval(good, good) == (0, 0)
    assert paired_interval(good, poor)[0] > 0
    low, high = paired_interval(good, as_good)
    assert low < 0 < high


@pytest.mark.parametrize("seeds", [(2, 2), (3, 3), (3, 1)])
def test_with_several_seeds_the_interval_holds_the_true_gain(seeds):
    rng, held, held_by_images_alone = np.random.default_rng(0), [], []
    for _ in range(1000):
        luck_of_images = rng.normal(0, 0.5)
        after = 3 + luck_of_images + rng.normal(0, 1.5, seeds[0])
        before = rng.normal(0, 1.5, seeds[1])
        by_images = after.mean() - before.mean() + np.array([-1.96, 1.96]) * 0.5
        low, high = widened_for_seeds(by_images, after, before)
        held.append(low < 3 < high)
        held_by_images_alone.append(by_images[0] < 3 < by_images[1])
    assert np.mean(held_by_images_alone) < 0.7
    assert 0.93 < np.mean(held) < 0.99
