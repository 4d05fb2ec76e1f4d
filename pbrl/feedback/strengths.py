"""Bradley-Terry strengths of some players, from matches between them.

A player whose strength is d above another's wins with probability sigmoid(d).
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from pbrl.feedback.preferences import return_gaps, win_probability

# The standard deviation of each strength's prior, which keeps that of an unbeaten player finite.
# Two players who are this far apart win 95% and 5% of their matches.
_PRIOR = 3.0
_MOST_STEPS = 200
_TOLERANCE = 1e-7


class Interval(NamedTuple):
    """An estimate, with its lower and its upper bound."""

    value: float
    low: float
    high: float


class Strengths:
    """The likeliest strengths under a weak Gaussian prior. They average zero.

    `sides` is (matches, 2): who played on the left and on the right. `labels` is (matches,): the
    left's share of the win, or NaN for a match without a result.
    """

    def __init__(self, players: int, sides: np.ndarray, labels: np.ndarray) -> None:
        decided = ~np.isnan(labels)
        self._sides, self._labels = sides[decided], labels[decided]
        self.values = self._solve(np.zeros(players))

    def of(self, player: int) -> Interval:
        """A player's strength above the mean of all, with its 95% interval."""
        return self._interval(self._only(player) - 1 / len(self.values), 0.05)

    def lead(self, player: int, other: int, error_rate: float = 0.05) -> Interval:
        """One player's strength less another's."""
        return self._interval(self._only(player) - self._only(other), error_rate)

    def _only(self, player: int) -> np.ndarray:
        return np.asarray(np.arange(len(self.values)) == player, float)

    def _interval(self, weights: np.ndarray, error_rate: float) -> Interval:
        """From the profile of the log posterior, since one-sided results make that very skewed."""
        drop = NormalDist().inv_cdf(1 - error_rate / 2) ** 2 / 2
        floor = self._expansion(self.values)[0] - drop
        low, high = (self._solve(self.values, sign * weights, floor) for sign in (-1, 1))
        return Interval(*(float(weights @ each) for each in (self.values, low, high)))

    def _solve(
        self, point: np.ndarray, direction: np.ndarray | None = None, floor: float = 0
    ) -> np.ndarray:
        """Newton's method for the mode, or for the furthest point along a direction.

        That is among those whose log posterior is at least `floor`. Each step goes to where this
        point would be if the log posterior were quadratic.
        """
        for _ in range(_MOST_STEPS):
            height, slope, curvature = self._expansion(point)
            step = np.linalg.solve(curvature, slope)
            if direction is not None:
                along = np.linalg.solve(curvature, direction)
                spare = max(0, height + slope @ step / 2 - floor)
                step = step + along * np.sqrt(2 * spare / (direction @ along))
            if (size := np.abs(step).max()) < _TOLERANCE:
                break
            point = point + step / max(1, size)
        return point

    def _expansion(self, point: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The log posterior, its gradient, and minus its Hessian."""
        (left, right), players = self._sides.T, len(point)
        gaps = return_gaps(point[self._sides])
        wins = win_probability(gaps)
        height = (self._labels * gaps - np.logaddexp(0, gaps)).sum() - point @ point / 2 / _PRIOR**2
        surprise = self._labels - wins
        slope = np.bincount(left, surprise, players) - np.bincount(right, surprise, players)
        met = np.bincount(left * players + right, wins * (1 - wins), players**2)
        met = met.reshape(players, players) + met.reshape(players, players).T
        return float(height), slope - point / _PRIOR**2, np.diag(met.sum(1) + _PRIOR**-2) - met
