"""Intervals for few runs. Scores come as one array for each task, and are resampled within it.

The interquartile mean and the probability of improvement follow Agarwal et al. (NeurIPS 2021).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

_RESAMPLES = 2000

Scores = Sequence[np.ndarray]


class Estimate(NamedTuple):
    """With its 95% interval, which is NaN where a single value gives no spread."""

    value: float
    low: float
    high: float


def interquartile_mean(scores: Scores) -> Estimate:
    generator = np.random.default_rng(0)
    again = np.hstack([generator.choice(each, (_RESAMPLES, len(each))) for each in scores])
    value = stats.trim_mean(np.concatenate(scores), 0.25)
    return _bootstrapped(value, stats.trim_mean(again, 0.25, axis=1), scores)


def improvement(ours: Scores, theirs: Scores) -> Estimate:
    """How likely a run of ours is to beat one of theirs on the same task, a tie counting half."""
    generator, values, again = np.random.default_rng(0), [], []
    for first, second in zip(ours, theirs, strict=True):
        wins = 0.5 + 0.5 * np.sign(first[:, None] - second)
        left, right = (generator.multinomial(n, [1 / n] * n, _RESAMPLES) / n for n in wins.shape)
        values.append(wins.mean())
        again.append((left @ wins * right).sum(1))
    return _bootstrapped(float(np.mean(values)), np.mean(again, 0), [*ours, *theirs])


def difference(ours: np.ndarray, theirs: np.ndarray) -> Estimate:
    """Of the means, with Welch's interval: a bootstrap of three seeds is far too narrow."""
    gap, sizes = float(ours.mean() - theirs.mean()), np.array([len(ours), len(theirs)])
    if sizes.min() < 2:
        return Estimate(gap, np.nan, np.nan)
    if not (squares := np.array([ours.var(ddof=1), theirs.var(ddof=1)]) / sizes).any():
        return Estimate(gap, gap, gap)
    freedom = 1 / ((squares / squares.sum()) ** 2 / (sizes - 1)).sum()
    margin = stats.t.ppf(0.975, freedom) * np.sqrt(squares.sum())
    return Estimate(gap, gap - margin, gap + margin)


def _bootstrapped(value: float, again: np.ndarray, scores: Scores) -> Estimate:
    if min(map(len, scores)) < 2:
        return Estimate(value, np.nan, np.nan)
    return Estimate(value, *np.percentile(again, [2.5, 97.5]))
