"""A numerical check of the paper's Conditions 1 to 3 on a rating model h(reward, noise)."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import hermite_e

Model = Callable[[np.ndarray, np.ndarray], np.ndarray]  # The noise is a standard Gaussian.

_DRAWS, _WEIGHTS = hermite_e.hermegauss(30)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()
_HIGHEST_DEGREE = 9


def conditions(h: Model, limit: float) -> tuple[bool, bool, bool]:
    """Whether each holds on a grid of rewards from 0 to `limit`."""

    def mean(rewards: np.ndarray) -> np.ndarray:
        # Opposite draws are added first, so that odd noise cancels before it can swamp a reward.
        at = rewards[..., None]
        means: np.ndarray = (h(at, _DRAWS) + h(at, -_DRAWS)) / 2 @ _WEIGHTS
        return means

    def inverse(means: np.ndarray) -> np.ndarray:
        found = np.zeros_like(means)
        for step in limit / 2.0 ** np.arange(1, 60):
            found += step * (mean(found + step) <= means)
        return found

    rewards = np.linspace(0, limit, 9)
    means = mean(rewards := np.union1d(rewards, np.linspace(limit / 8, limit, 200)))
    rising = abs(means[0]) < 1e-9 and means[-1] <= limit + 1e-9 and (np.diff(means) > 0).all()
    regular = rising and _has_constant(mean, limit) and _has_constant(inverse, means[-1])
    return bool(rising), _symmetric_polynomial(h(rewards[:, None], _DRAWS)), bool(regular)


def _symmetric_polynomial(ratings: np.ndarray) -> bool:
    """`ratings` is (rewards, draws). Symmetry is judged by the third and fifth moments."""
    centred = ratings - (ratings @ _WEIGHTS)[:, None]
    size = np.sqrt(np.square(centred) @ _WEIGHTS).clip(1e-6)
    terms = hermite_e.hermefit(_DRAWS, centred.T, _HIGHEST_DEGREE, w=np.sqrt(_WEIGHTS))
    misfit = np.sqrt(np.square(hermite_e.hermeval(_DRAWS, terms) - centred) @ _WEIGHTS)
    scaled = centred / size[:, None]
    even = (abs(scaled**k @ _WEIGHTS) <= 1e-6 * (1 + abs(scaled) ** k @ _WEIGHTS) for k in (3, 5))
    return bool((misfit < 1e-6 * size).all() and all(map(np.all, even)))


def _has_constant(g: Callable[[np.ndarray], np.ndarray], top: float) -> bool:
    """Whether g(x + d) - g(x) <= C g(d) for some C: the least C must settle as d shrinks."""
    least = []
    for d in (1e-3 * top, 1e-5 * top):
        x = np.linspace(0, top - d, 50)
        rises = g(x + d) - g(x)
        least.append(rises.max() / max(rises[0], 1e-300))
    return bool(least[1] <= 1.03 * least[0] < 1e12)
