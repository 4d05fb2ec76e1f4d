"""Statistics of few runs, with 95% intervals only where the runs can bear them.

The mean, the interquartile mean and the probability of improvement are those of Agarwal et al.
(NeurIPS 2021). Their percentile bootstrap is far too narrow for the usual numbers of seeds, so the
intervals come from a Bayesian bootstrap within each task that imagines more runs: as bad as the
worst for the lower end, and as good as the best for the upper one. Clopper and Pearson's interval
does the same for results that are 0 or 1.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, comb

# No interval can allow for an outcome that none of the runs has had. One that befalls a tenth of
# all runs moves the mean, and 30 runs miss it 4% of the time. It takes over a quarter of all runs
# to move the interquartile mean, and 10 runs miss that under 6% of the time.
FEWEST_FOR_MEAN = 30
FEWEST_FOR_INTERQUARTILE_MEAN = 10

LEVEL = 0.05  # The chance that an interval misses, and that a test takes luck for a difference.
_LOW, _HIGH = LEVEL / 2, 1 - LEVEL / 2
_RESAMPLES = 1000
_PERMUTATIONS = 9999

Scores = Sequence[np.ndarray]  # For each task, an array of shape (runs,).


class Estimate(NamedTuple):
    """A value with its 95% interval, which is NaN where the runs cannot give one."""

    value: float
    low: float = np.nan
    high: float = np.nan


def mean(scores: Scores) -> Estimate:
    """The mean of the tasks' mean scores."""
    value = float(np.mean([runs.mean() for runs in scores]))
    if not _have_spread(scores, FEWEST_FOR_MEAN):
        return Estimate(value)
    least, most = sum(runs.min() for runs in scores), sum(runs.max() for runs in scores)

    def end(samples: Scores, quantile: float) -> float:
        """From the beta distribution that has the bootstrap's range, mean and variance."""
        centre = (sum(runs.mean() for runs in samples) - least) / (most - least)
        variance = sum(runs.var() / (len(runs) + 1) for runs in samples) / (most - least) ** 2
        size = centre * (1 - centre) / variance - 1
        place = betaincinv(centre * size, (1 - centre) * size, quantile)
        return float(least + place * (most - least)) / len(scores)

    worse, better = _with_more_runs(scores, 2)  # One is too few for a long tail.
    return Estimate(value, end(worse, _LOW), end(better, _HIGH))


def interquartile_mean(scores: Scores) -> Estimate:
    """The mean of the middle half of all the tasks' scores. Each task weighs the same."""
    sizes = [len(runs) for runs in scores]
    if len(set(sizes)) == 1:
        quarter = sum(sizes) // 4
        value = float(np.sort(np.concatenate(scores))[quarter : sum(sizes) - quarter].mean())
    else:
        value = float(_middle_means(scores, np.repeat(1 / np.array(sizes), sizes)[None])[0])
    if not _have_spread(scores, FEWEST_FOR_INTERQUARTILE_MEAN):
        return Estimate(value)
    worse, better = _with_more_runs(scores, 1)
    weights = _bootstrap_weights(*map(len, worse))
    low = np.quantile(_middle_means(worse, weights), _LOW)
    high = np.quantile(_middle_means(better, weights), _HIGH)
    return Estimate(value, float(low), float(high))


def with_uncertain_units(
    statistic: Callable[[Scores], Estimate], scores: Scores, units: Sequence[Estimate]
) -> Estimate:
    """A statistic of normalised scores, whose interval allows for each task's reference being off.

    `units` has the mean score of each task's reference runs, which is 1, with its interval.
    """
    value = statistic(scores).value
    if not all(unit.low > 0 for unit in units):
        return Estimate(value)
    ends = [
        np.stack([runs / unit.low, runs / unit.high])
        for runs, unit in zip(scores, units, strict=True)
    ]
    low = statistic([each.min(0) for each in ends]).low
    return Estimate(value, low, statistic([each.max(0) for each in ends]).high)


def standard_error(scores: Scores) -> float:
    """That of `mean`, for these very tasks. It is NaN if one has a single run."""
    if min(map(len, scores)) < 2:
        return np.nan
    return float(np.sqrt(sum(runs.var(ddof=1) / len(runs) for runs in scores)) / len(scores))


def share(value: float, count: float) -> Estimate:
    """The mean of `count` independent values from 0 to 1, with Clopper and Pearson's interval.

    Such values vary most if each is 0 or 1, so it holds for any others too, and for any count.
    """
    ones, zeros = value * count, (1 - value) * count
    low = betaincinv(ones, zeros + 1, _LOW) if ones > 0 else 0
    high = betaincinv(ones + 1, zeros, _HIGH) if zeros > 0 else 1
    return Estimate(float(value), float(low), float(high))


def probability_of_improvement(ours: Scores, theirs: Scores, *, paired: bool = False) -> Estimate:
    """How likely a run of ours is to beat one of theirs on the same task, a tie counting half.

    If they are `paired`, each run meets only the one at its own place.
    """
    wins, counts = [], []
    for our_runs, their_runs in zip(ours, theirs, strict=True):
        leads = our_runs - their_runs if paired else our_runs[:, None] - their_runs
        wins.append(0.5 + 0.5 * np.sign(leads).mean())
        # Where one side has two humps and the other lies between them, its runs alone decide.
        counts.append(min(len(our_runs), len(their_runs)))
    return share(float(np.mean(wins)), len(counts) ** 2 / sum(1 / count for count in counts))


def p_value(ours: np.ndarray, theirs: np.ndarray, *, paired: bool = False) -> float:
    """How often two conditions that are alike would have means so far apart, by permutation.

    It holds for results of any distribution. It is NaN if there are so few runs that no result
    could bring it under `LEVEL`: four of each are enough, or six pairs.
    """
    orders = 2.0 ** min(len(ours), 64) if paired else comb(len(ours) + len(theirs), len(ours))
    if 2 / orders >= LEVEL or min(len(ours), len(theirs)) < 2:
        return np.nan
    from scipy import stats  # It is slow to import, and every run ends by drawing its curves.

    test = stats.permutation_test(
        (ours, theirs),
        lambda one, other, axis: one.mean(axis) - other.mean(axis),
        permutation_type="samples" if paired else "independent",
        n_resamples=_PERMUTATIONS,
        random_state=0,
    )
    return float(test.pvalue)


def _have_spread(scores: Scores, fewest: int) -> bool:
    """Runs that all agree say nothing of how far another might differ."""
    return min(map(len, scores)) >= fewest and any(np.ptp(runs) > 0 for runs in scores)


def _with_more_runs(scores: Scores, count: int) -> tuple[Scores, Scores]:
    """The scores with each task's worst repeated, and with its best."""
    worse = [np.sort(np.append(runs, [runs.min()] * count)) for runs in scores]
    better = [np.sort(np.append(runs, [runs.max()] * count)) for runs in scores]
    return worse, better


@lru_cache(maxsize=8)
def _bootstrap_weights(*sizes: int) -> np.ndarray:
    """(resamples, all runs): each run's share of its task, alike at every call."""
    generator = np.random.default_rng(0)
    return np.hstack([generator.dirichlet(np.ones(size), _RESAMPLES) for size in sizes])


def _middle_means(scores: Scores, weights: np.ndarray) -> np.ndarray:
    """(samples,), given each run's share of its task as (samples, all runs)."""
    pooled = np.concatenate(scores)
    order = pooled.argsort(kind="stable")
    below = (weights[:, order].cumsum(1) / len(scores)).clip(0.25, 0.75)
    return np.asarray(2 * np.diff(below, axis=1, prepend=0.25) @ pooled[order])
