"""Intervals for few runs.

The mean, the interquartile mean and the probability of improvement follow Agarwal et al.
(NeurIPS 2021). Their intervals come from a stratified bootstrap, which resamples the runs within
each task.
"""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

_RESAMPLES = 2000

Scores = Sequence[np.ndarray]  # For each task, an array of shape (runs,).


class Estimate(NamedTuple):
    """A value with its 95% interval, which is NaN where a single run gives no spread."""

    value: float
    low: float
    high: float


def mean(scores: Scores) -> Estimate:
    """The mean of the tasks' mean scores."""
    value = float(np.mean([runs.mean() for runs in scores]))
    resampled = np.mean([runs.mean(1) for runs in _resampled(scores)], 0)
    return _with_percentile_interval(value, resampled, scores)


def interquartile_mean(scores: Scores) -> Estimate:
    """The mean of the middle half of all the tasks' scores. Each task weighs the same."""
    value = float(_middle_means([runs[None] for runs in scores])[0])
    return _with_percentile_interval(value, _middle_means(_resampled(scores)), scores)


def standard_error(scores: Scores) -> float:
    """That of `mean`, for these very tasks. It is NaN if one has a single run."""
    if min(map(len, scores)) < 2:
        return np.nan
    return float(np.linalg.norm([stats.sem(runs) for runs in scores]) / len(scores))


def _middle_means(samples: Sequence[np.ndarray]) -> np.ndarray:
    """(samples,), given (samples, runs) for each task."""
    pooled, sizes = np.hstack(samples), [each.shape[1] for each in samples]
    if len(set(sizes)) == 1:
        return np.asarray(stats.trim_mean(pooled, 0.25, axis=1))
    order = pooled.argsort(1)
    weights = np.repeat(1 / np.array(sizes) / len(sizes), sizes)[order]
    above = weights.cumsum(1)
    in_the_middle = above.clip(0.25, 0.75) - (above - weights).clip(0.25, 0.75)
    return np.asarray(2 * (np.take_along_axis(pooled, order, 1) * in_the_middle).sum(1))


def probability_of_improvement(ours: Scores, theirs: Scores) -> Estimate:
    """How likely a run of ours is to beat one of theirs on the same task, a tie counting half."""
    generator = np.random.default_rng(0)

    def resampling_weights(runs: int) -> np.ndarray:
        """(resamples, runs): each run's share of each resample."""
        return generator.multinomial(runs, [1 / runs] * runs, _RESAMPLES) / runs

    by_task = []
    resampled_by_task = []
    for our_runs, their_runs in zip(ours, theirs, strict=True):
        wins = 0.5 + 0.5 * np.sign(our_runs[:, None] - their_runs)  # (our runs, their runs)
        our_weights = resampling_weights(len(our_runs))
        their_weights = resampling_weights(len(their_runs))
        by_task.append(wins.mean())
        resampled_by_task.append((our_weights @ wins * their_weights).sum(1))
    value = float(np.mean(by_task))
    return _with_percentile_interval(value, np.mean(resampled_by_task, 0), [*ours, *theirs])


def difference_of_means(ours: np.ndarray, theirs: np.ndarray) -> Estimate:
    """Our mean less theirs, with Welch's interval: a bootstrap of three seeds is far too narrow."""
    gap = float(ours.mean() - theirs.mean())
    if min(len(ours), len(theirs)) < 2:
        return Estimate(gap, np.nan, np.nan)
    if ours.var() == 0 and theirs.var() == 0:
        return Estimate(gap, gap, gap)
    # SciPy warns of lost precision where one side's values are all alike, which is harmless here.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        interval = stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval(0.95)
    return Estimate(gap, interval.low, interval.high)


def _resampled(scores: Scores) -> list[np.ndarray]:
    """For each task, (resamples, runs): its scores drawn with replacement, alike at every call."""
    generator = np.random.default_rng(0)
    return [generator.choice(runs, (_RESAMPLES, len(runs))) for runs in scores]


def _with_percentile_interval(value: float, resampled: np.ndarray, scores: Scores) -> Estimate:
    if min(map(len, scores)) < 2:
        return Estimate(value, np.nan, np.nan)
    low, high = np.percentile(resampled, [2.5, 97.5])
    return Estimate(value, low, high)
