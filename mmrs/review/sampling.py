"""Which plots are drawn, and in what order.

Each plot gets a key, an exponential variate over its weight, and plots are checked by rising key.
Wherever a review stops, a checked plot's chance was 1 - exp(-weight * the next key), so no size
need be fixed beforehand (Rosen, 1997; Cohen and Kaplan, 2007).

Plots in which the model saw nothing are also shown many to a screen, in the same order, and so run
ahead of the others. For them, the next key is that of the first screen that is not done. A screen
counts only whole, or a review that stopped at its first object would keep just its empty plots.
"""

import numpy as np

# Of the weight, the share that goes by area alone, so that what the model cannot see is drawn.
EVEN_SHARE = 0.35
_CLASS_POWER = 0.5  # a class with a quarter of another's objects gets half its weight

SCREEN_SIZE = 24  # plots
# These screens come before the first interval. Their 192 plots meet a kind of clump that lies in
# one empty-looking plot of 60, 24 times in 25.
_FIRST_SCREENS, _PLOTS_PER_FIRST_SCREEN = 8, 2
PLOTS_PER_SCREEN = 5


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


def screens_due(plots: int) -> int:
    """How many screens go with so many plots that were checked one at a time."""
    first_plots = _FIRST_SCREENS * _PLOTS_PER_FIRST_SCREEN
    later = max(plots - first_plots, 0) // PLOTS_PER_SCREEN
    return min(plots, first_plots) // _PLOTS_PER_FIRST_SCREEN + later


def is_screen_next(plots: int, screens: int, with_objects: int) -> bool:
    """Screens wait while more of their plots held objects than were checked one at a time.

    Under a poor model, most of their plots must be opened. They then at most double the work.
    """
    return screens < screens_due(plots) and with_objects <= plots


def inclusion_probabilities(
    weights: np.ndarray,
    is_screened: np.ndarray | bool,
    next_key: np.ndarray | float,
    next_screen_key: np.ndarray | float,
) -> np.ndarray:
    """Each plot's chance to come before these keys."""
    key = np.maximum(next_key, np.where(is_screened, next_screen_key, 0))
    return -np.expm1(-weights * key)
