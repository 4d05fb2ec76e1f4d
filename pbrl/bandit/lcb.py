"""Algorithm 1: the policy with the best lower confidence bound on its ratings."""

import math
from dataclasses import dataclass

import numpy as np

from pbrl.bandit.data import Arms, Ratings


@dataclass(frozen=True)
class Lcb:
    count: np.ndarray  # Of each arm, as are the next three.
    mean: np.ndarray  # NaN where it is unseen, as is the penalty.
    penalty: np.ndarray
    bound: np.ndarray
    policy: np.ndarray
    value: float  # The policy's mean bound.
    greedy: np.ndarray  # The policy with the best mean ratings.


def lcb(arms: Arms, data: Ratings, c_b: float, variance: float, delta: float) -> Lcb:
    count = np.bincount(data.arm, minlength=len(arms))
    seen = np.where(count, count, np.nan)
    mean = np.bincount(data.arm, data.rating, len(arms)) / seen
    penalty = c_b * np.sqrt(variance * (math.log(len(arms)) - math.log(delta)) / seen)  # Eq. 4
    # The unclipped bound orders arms as the clipped one does, and also breaks its ties at zero.
    policy, greedy = (arms.best(np.where(count, each, -np.inf)) for each in (mean - penalty, mean))
    bound = np.fmax(mean - penalty, 0)
    return Lcb(count, mean, penalty, bound, policy, float(arms.weights @ bound[policy]), greedy)


def pooled_variance(data: Ratings) -> float:
    """Of ratings about their arm's mean; or about the mean of all, if no arm has two."""
    count = np.bincount(data.arm)
    if not (freedom := len(data.arm) - np.count_nonzero(count)):
        return float(data.rating.var())
    means = np.bincount(data.arm, data.rating)[data.arm] / count[data.arm]
    return float(np.square(data.rating - means).sum() / freedom)
