"""How probable a label is, given what a reward predicts. Bayesian learning rests on this.

A *prediction* is one number for each question: a pair's Bradley-Terry logit, or a segment's rating.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

_TINY = 1e-12
_EM_STEPS = 10
_PRIOR_MISTAKES, _PRIOR_LABELS = 0.1, 20


class Likelihood(Protocol):
    """The noise in one kind of label. Arrays are (questions,) unless said."""

    def contrast(self, per_segment: np.ndarray) -> np.ndarray:
        """What a prediction is made of: from (questions, sides, n) to (questions, n)."""

    def log_density(self, predicted: np.ndarray, labels: np.ndarray) -> float:
        """Of all the labels together, up to a constant."""

    def slope(self, predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The derivative of that by each prediction."""

    def curvature(self, predicted: np.ndarray) -> np.ndarray:
        """The Fisher information of each label about its prediction."""

    def refitted(self, predicted: np.ndarray, labels: np.ndarray, spent: float) -> Self:
        """With the noise that these labels show, to which `spent` parameters have been fitted."""

    def starts(self) -> Sequence[Self]:
        """The levels of noise from which to start a fit, the lowest first."""
        return [self]

    def telling(self, labels: np.ndarray) -> int:
        """How many of the labels tell segments apart."""

    def information(self, members: np.ndarray) -> np.ndarray:
        """In nats: what each answer would tell of predictions that are (questions, members)."""


@dataclass(frozen=True)
class BradleyTerry(Likelihood):
    """Left wins with the sigmoid of the logit, but a share of the answers is flipped.

    A tie or a soft label counts as that share of a win for each side.
    """

    mistake_rate: float = 0.0
    is_held: bool = False  # Refitting leaves the rate as it is.

    def contrast(self, per_segment: np.ndarray) -> np.ndarray:
        gaps: np.ndarray = per_segment[:, 0] - per_segment[:, 1]
        return gaps

    def log_density(self, predicted: np.ndarray, labels: np.ndarray) -> float:
        left, right = self._chance(predicted), self._chance(-predicted)
        return float((labels * np.log(left) + (1 - labels) * np.log(right)).sum())

    def slope(self, predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
        left, right = self._chance(predicted), self._chance(-predicted)
        slopes: np.ndarray = (labels / left - (1 - labels) / right) * self._steepness(predicted)
        return slopes

    def curvature(self, predicted: np.ndarray) -> np.ndarray:
        variance = self._chance(predicted) * self._chance(-predicted)
        information: np.ndarray = self._steepness(predicted) ** 2 / variance
        return information

    def refitted(self, predicted: np.ndarray, labels: np.ndarray, spent: float) -> Self:
        """Some steps of EM, from a weak prior that mistakes are rare."""
        if self.is_held:
            return self
        rate, win = self.mistake_rate, _sigmoid(predicted)
        for _ in range(_EM_STEPS):
            left = rate + (1 - 2 * rate) * win
            flipped = rate * (labels * (1 - win) / left + (1 - labels) * win / (1 - left))
            rate = (float(flipped.sum()) + _PRIOR_MISTAKES) / (len(labels) + _PRIOR_LABELS)
        return type(self)(min(0.4, rate))

    def starts(self) -> Sequence[Self]:
        """High rates are held, since EM would take a sharp judge who often errs for a vague one."""
        return [type(self)(0.01), type(self)(0.15, is_held=True), type(self)(0.3, is_held=True)]

    def telling(self, labels: np.ndarray) -> int:
        """Those that are not ties."""
        return int((labels != 0.5).sum())

    def information(self, members: np.ndarray) -> np.ndarray:
        """The entropy of the answer, less what each member would still leave open."""
        wins = self._chance(members)
        nats: np.ndarray = _entropy(wins.mean(1)) - _entropy(wins).mean(1)
        return nats

    def _chance(self, logits: np.ndarray) -> np.ndarray:
        chance: np.ndarray = self.mistake_rate + (1 - 2 * self.mistake_rate) * _sigmoid(logits)
        return chance

    def _steepness(self, logits: np.ndarray) -> np.ndarray:
        slopes: np.ndarray = (1 - 2 * self.mistake_rate) * _sigmoid(logits) * _sigmoid(-logits)
        return slopes


@dataclass(frozen=True)
class GaussianRatings(Likelihood):
    """A rating is its prediction, plus noise, plus a constant that is the same for all."""

    variance: float = 0.25  # In levels of the scale, squared.

    def contrast(self, per_segment: np.ndarray) -> np.ndarray:
        centred: np.ndarray = per_segment[:, 0] - per_segment[:, 0].mean(0)
        return centred

    def log_density(self, predicted: np.ndarray, labels: np.ndarray) -> float:
        return -0.5 * float(np.square(_residuals(predicted, labels)).sum()) / self.variance

    def slope(self, predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
        slopes: np.ndarray = _residuals(predicted, labels) / self.variance
        return slopes

    def curvature(self, predicted: np.ndarray) -> np.ndarray:
        return np.full_like(predicted, 1 / self.variance)

    def refitted(self, predicted: np.ndarray, labels: np.ndarray, spent: float) -> Self:
        """Never below 1/12, which rounding to whole levels leaves."""
        squares = float(np.square(_residuals(predicted, labels)).sum())
        return type(self)(max(1 / 12, squares / max(1, len(labels) - 1 - spent)))

    def telling(self, labels: np.ndarray) -> int:
        """Those that differ from the commonest rating."""
        return len(labels) - int(np.unique(labels, return_counts=True)[1].max())

    def information(self, members: np.ndarray) -> np.ndarray:
        nats: np.ndarray = 0.5 * np.log1p(members.var(1) / self.variance)
        return nats


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    chance: np.ndarray = 1 / (1 + np.exp(-logits.clip(-30, 30)))
    return chance


def _entropy(chance: np.ndarray) -> np.ndarray:
    nats: np.ndarray = -chance * np.log(chance + _TINY) - (1 - chance) * np.log(1 - chance + _TINY)
    return nats


def _residuals(predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
    residuals: np.ndarray = labels - labels.mean() - predicted
    return residuals
