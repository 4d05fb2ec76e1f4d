"""A numerical check of the paper's Conditions 1 to 3 on a rating model h(reward, noise)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import hermite_e

RatingModel = Callable[[np.ndarray, np.ndarray], np.ndarray]  # The noise is a standard Gaussian.

# Gauss-Hermite quadrature: a weighted sum over these draws is an expectation over the noise.
_DRAWS, _WEIGHTS = hermite_e.hermegauss(30)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()
_HIGHEST_DEGREE = 9


class Conditions(NamedTuple):
    """Whether each of the paper's conditions holds, in their order."""

    increasing: bool  # 1: the mean rating rises from 0, and stays within the limit.
    symmetric_noise: bool  # 2: the noise is a symmetric polynomial of a Gaussian.
    regular: bool  # 3: neither the mean rating nor its inverse is much flatter at 0 than elsewhere.


def check_conditions(h: RatingModel, limit: float) -> Conditions:
    """Check the conditions on a grid of rewards from 0 to `limit`."""

    def mean(rewards: np.ndarray) -> np.ndarray:
        # Opposite draws are added first, so that odd noise cancels before it can swamp a reward.
        at = rewards[..., None]
        means: np.ndarray = (h(at, _DRAWS) + h(at, -_DRAWS)) / 2 @ _WEIGHTS
        return means

    def inverse(means: np.ndarray) -> np.ndarray:
        rewards = np.zeros_like(means)
        for step in limit / 2.0 ** np.arange(1, 60):  # Bisection.
            rewards += np.where(mean(rewards + step) <= means, step, 0)
        return rewards

    rewards = np.union1d(np.linspace(0, limit, 9), np.linspace(limit / 8, limit, 200))
    means = mean(rewards)
    increasing = abs(means[0]) < 1e-9 and means[-1] <= limit + 1e-9 and (np.diff(means) > 0).all()
    regular = increasing and _has_constant(mean, limit) and _has_constant(inverse, means[-1])
    return Conditions(
        increasing=bool(increasing),
        symmetric_noise=_is_symmetric_polynomial(h(rewards[:, None], _DRAWS)),
        regular=bool(regular),
    )


def _is_symmetric_polynomial(ratings: np.ndarray) -> bool:
    """`ratings` is (rewards, draws). Symmetry is judged by the third and fifth moments."""
    centred = ratings - (ratings @ _WEIGHTS)[:, None]
    deviation = np.sqrt(np.square(centred) @ _WEIGHTS).clip(1e-6)

    terms = hermite_e.hermefit(_DRAWS, centred.T, _HIGHEST_DEGREE, w=np.sqrt(_WEIGHTS))
    misfit = np.sqrt(np.square(hermite_e.hermeval(_DRAWS, terms) - centred) @ _WEIGHTS)
    is_polynomial = bool((misfit < 1e-6 * deviation).all())

    scaled = centred / deviation[:, None]
    return is_polynomial and all(
        np.all(abs(scaled**power @ _WEIGHTS) <= 1e-6 * (1 + abs(scaled) ** power @ _WEIGHTS))
        for power in (3, 5)
    )


def _has_constant(g: Callable[[np.ndarray], np.ndarray], top: float) -> bool:
    """Whether g(x + d) - g(x) <= C g(d) for some C: the least C must settle as d shrinks."""

    def least_constant(d: float) -> float:
        x = np.linspace(0, top - d, 50)
        rises = g(x + d) - g(x)
        return float(rises.max() / max(rises[0], 1e-300))

    return least_constant(1e-5 * top) <= 1.03 * least_constant(1e-3 * top) < 1e12
