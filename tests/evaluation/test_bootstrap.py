import numpy as np
import pytest

from mmrs.evaluation import score
from mmrs.evaluation.bootstrap import draw_images, paired_interval, resampled_scores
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
