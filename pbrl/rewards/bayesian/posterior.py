"""Laplace's approximation to the posterior of a linear model, with a learned prior for each input.

This is automatic relevance determination (MacKay 1992). An input whose weights explain nothing
gets a narrow prior, and so drops out. All tensors are float64, on the CPU.
"""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pbrl.feedback.likelihoods import Likelihood
from pbrl.rewards.bayesian.features import PER_INPUT

_PRIOR_UPDATES = 8
_UPDATES_OF_PRIOR_ALONE = 4  # Until the weights have grown, every label would look like noise.
_NEWTON_STEPS = 2  # For each update.
_HALVINGS = 10
_MOST_VARIANCE = 2000
_OPEN_VARIANCE = 16
# An input that the labels say nothing of gets this share of its expected relevance as its variance.
_IDLE_SHARE = 0.1


class Posterior:
    """The Gaussian around some weights, under one prior and one level of noise in the labels.

    With B the design in units of the prior and of the noise, its precision is I + B'B. That is only
    ever inverted on B's shorter side, so with few labels the time is linear in the features.
    """

    def __init__(
        self,
        design: Tensor,
        labels: np.ndarray,
        likelihood: Likelihood,
        variance: Tensor,
        mean: Tensor,
    ) -> None:
        self.design = design  # (labels, features): times the weights, it predicts the labels.
        self.labels = labels
        self.likelihood = likelihood
        self.variance = variance  # (features,): of the prior
        self.mean = mean  # (features,)
        self.predicted = (design @ mean).numpy()
        self.log_likelihood = likelihood.log_density(self.predicted, labels)
        self.log_density = self.log_likelihood - 0.5 * float((mean.square() / variance).sum())

    @cached_property
    def slope(self) -> Tensor:
        """(labels,): of the log likelihood, by each prediction."""
        return torch.from_numpy(self.likelihood.slope(self.predicted, self.labels))

    @cached_property
    def sharpness(self) -> Tensor:
        """(labels,): the root of each label's Fisher information."""
        return torch.from_numpy(self.likelihood.curvature(self.predicted)).sqrt()

    @cached_property
    def decided(self) -> Tensor:
        """(features,): how far the labels have decided each weight, from 0 to 1."""
        return (self._gain * self._whitened.T).sum(1)

    @property
    def log_evidence(self) -> float:
        """Of the labels under this prior, up to a constant."""
        return self.log_density - float(self._factor.diagonal().log().sum())

    def unexplained(self, columns: Tensor) -> Tensor:
        """What the weights could not mimic of some more columns of the whitened design."""
        mimicked: Tensor = torch.linalg.multi_dot([self._whitened, self._gain, columns])
        return columns - mimicked

    def sample_deviations(self, count: int) -> Tensor:
        """(features, count): draws less the mean, whose own mean is exactly zero.

        Each is a draw from the prior, corrected towards the labels (Matheron's rule).
        """
        prior = torch.randn(len(self.mean), count, dtype=torch.float64)
        noise = torch.randn(len(self.labels), count, dtype=torch.float64)
        draws = prior - self._gain @ (self._whitened @ prior + noise)
        return self.variance.sqrt()[:, None] * (draws - draws.mean(1, keepdim=True))

    def improved(self, steps: int) -> "Posterior":
        """After so many of Newton's steps towards the likeliest weights."""
        posterior = self
        for _ in range(steps):
            posterior = posterior._stepped()
        return posterior

    def _stepped(self) -> "Posterior":
        """The step is halved until it gains."""
        deviation = self.variance.sqrt()
        gradient = deviation * (self.slope @ self.design) - self.mean / deviation
        step = deviation * (gradient - self._times_gain(self._whitened @ gradient[:, None])[:, 0])
        for halvings in range(_HALVINGS):
            mean = self.mean + step * 0.5**halvings
            moved = Posterior(self.design, self.labels, self.likelihood, self.variance, mean)
            if moved.log_density > self.log_density:
                return moved
        return self

    @cached_property
    def _whitened(self) -> Tensor:
        return self.sharpness[:, None] * self.design * self.variance.sqrt()

    @property
    def _is_wide(self) -> bool:
        return len(self.labels) < len(self.mean)

    @cached_property
    def _factor(self) -> Tensor:
        """Cholesky's, of I + BB' or I + B'B. Their determinants are equal."""
        short = self._whitened if self._is_wide else self._whitened.T
        gram = short @ short.T
        gram.diagonal().add_(1)
        factor: Tensor = torch.linalg.cholesky(gram)
        return factor

    @cached_property
    def _gain(self) -> Tensor:
        """(features, labels): B' (I + BB')^-1, which is also (I + B'B)^-1 B'."""
        if self._is_wide:
            return torch.cholesky_solve(self._whitened, self._factor).T
        return torch.cholesky_solve(self._whitened.T, self._factor)

    def _times_gain(self, columns: Tensor) -> Tensor:
        if self._is_wide:
            return self._whitened.T @ torch.cholesky_solve(columns, self._factor)
        return torch.cholesky_solve(self._whitened.T @ columns, self._factor)


def expected_relevance(segment_means: Tensor) -> Tensor:
    """(inputs,): the prior variance to start from, given the features of random segments.

    An input that averages out within a segment cannot tell segments apart, and starts near zero.
    """
    variance = segment_means.var(0, correction=0).view(PER_INPUT, -1).sum(0)
    return 4 * (variance / variance.max().clamp(min=1e-12)).pow(1.5).clamp(min=1e-3)


def fit_posterior(
    design: Tensor, labels: np.ndarray, likelihood: Likelihood, relevance: Tensor
) -> Posterior:
    """Find the likeliest weights, and the prior and the noise that suit them, by turns."""
    weights, variance = torch.zeros_like(design[0]), 4 * relevance
    for update in range(_PRIOR_UPDATES):
        posterior = Posterior(design, labels, likelihood, variance.repeat(PER_INPUT), weights)
        posterior = posterior.improved(_NEWTON_STEPS)
        weights = posterior.mean
        decided = posterior.decided.view(PER_INPUT, -1).sum(0)
        size = weights.square().view(PER_INPUT, -1).sum(0)
        variance = (size + _IDLE_SHARE * relevance / 2) / (decided + 1 / 2)
        variance = variance.clamp(max=_MOST_VARIANCE)
        if update >= _UPDATES_OF_PRIOR_ALONE:
            likelihood = likelihood.refitted(posterior.predicted, labels, float(decided.sum()))
    return posterior


def open_posterior(design: Tensor, labels: np.ndarray, likelihood: Likelihood) -> Posterior:
    """Under a wide prior that is the same for all inputs, for labels that are mostly ties.

    A prior that is learned from ties shrinks to nothing. Under this one, a tie rules out the
    rewards that would have told its segments apart, and leaves the others open.
    """
    variance = torch.full_like(design[0], _OPEN_VARIANCE)
    posterior = Posterior(design, labels, likelihood, variance, torch.zeros_like(variance))
    return posterior.improved(_PRIOR_UPDATES * _NEWTON_STEPS)
