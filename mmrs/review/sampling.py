"""Which plots are drawn, and in what order.

Each plot gets a key, an exponential variate over its weight, and plots are checked by rising key.
Wherever a review stops, a checked plot's chance was 1 - exp(-weight * the next key), so no size
need be fixed beforehand (Rosen, 1997; Cohen and Kaplan, 2007).
"""

import numpy as np

# Of the weight, the share that goes by area alone, so that what the model cannot see is drawn.
EVEN_SHARE = 0.35
_CLASS_POWER = 0.5  # a class with a quarter of another's objects gets half its weight


def weights(scores: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Return each plot's weight, given its (plots, classes) sums of scores, low ones too."""
    totals = scores.sum(0)
    expected = scores @ (np.maximum(totals, 1) ** (_CLASS_POWER - 1))
    even = areas / areas.sum()
    if not expected.any():
        return even
    return EVEN_SHARE * even + (1 - EVEN_SHARE) * expected / expected.sum()


def keys(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.exponential(size=len(weights)) / weights
