"""How many ratings or comparisons it takes to tell the better of two actions."""

import math
from bisect import bisect_left

import numpy as np
from scipy import special

MOST_ANSWERS = 10**15


def rating_error(n: int | np.ndarray, gap: float, noise: float) -> np.ndarray:
    """The chance that the worse action has the higher mean, with n / 2 Gaussian ratings of each."""
    error: np.ndarray = special.ndtr(-gap * np.sqrt(n) / (2 * noise or 1e-150))
    return error


def comparison_error(n: int | np.ndarray, gap: float) -> np.ndarray:
    """The chance that the worse action wins most of n comparisons, with a coin for a draw.

    `gap` is in logits.
    """
    majority = (n + 1) // 2  # An even n does as well as the odd one below it.
    error: np.ndarray = special.betainc(majority, majority, special.expit(-gap))
    return error


def ratings_needed(gap: float, noise: float, delta: float) -> int | None:
    """The least even n whose `rating_error` is at most `delta`, or None past `MOST_ANSWERS`."""
    spread = noise * float(special.ndtri(delta))
    if not gap or abs(spread) > gap * math.sqrt(MOST_ANSWERS) / 2:
        return None
    return 2 * max(1, math.ceil(2 * (spread / gap) ** 2))


def comparisons_needed(gap: float, delta: float) -> int | None:
    """The least n whose `comparison_error` is at most `delta`, or None past `MOST_ANSWERS`."""
    sizes = range(1, MOST_ANSWERS, 2)
    place = bisect_left(sizes, True, key=lambda n: bool(comparison_error(n, gap) <= delta))
    return sizes[place] if place < len(sizes) else None
