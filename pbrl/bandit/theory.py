"""What the paper's theorems say of a sweep's instances. Their unknown constants are taken as 1."""

import math

import numpy as np
from scipy import special

from pbrl.bandit import budget, instances
from pbrl.bandit.coverage import pairwise_concentrability
from pbrl.bandit.feedback import gaussian_power_std
from pbrl.bandit.instances import LIMIT, Bandit
from pbrl.bandit.radius import paper_radius
from pbrl.settings.bandit import BanditSettings


def example(settings: BanditSettings, n: int) -> Bandit:
    """A bandit to stand for all the trials', which differ in rewards but not in coverage."""
    return instances.draw_bandit(settings, n, np.random.default_rng(0))


def theorem_1(settings: BanditSettings, n: int) -> float:
    """The expected loss from an action that is rated once and beats the best.

    The theorem names no number, so this is its mechanism.
    """
    others = n // 2
    on_best = settings.on_best or 0.5
    rate = n * (1 - on_best) / others  # The number of ratings of another action is Poisson.
    penalty = settings.c_b * settings.noise * math.sqrt(math.log((others + 1) / settings.delta))
    winning_rating = LIMIT + penalty * (1 - 1 / math.sqrt(n * on_best))
    power = winning_rating * gaussian_power_std(settings.noise_degree) / (settings.noise or 1e-9)
    winning_draw = max(0, power) ** (1 / settings.noise_degree)
    return -LIMIT * math.expm1(-others * rate * math.exp(-rate) * special.ndtr(-winning_draw))


def theorem_2(settings: BanditSettings, n: int) -> float:
    """The lower bound on suboptimality from ratings: the inverse of the bias, at V / sqrt(n)."""
    return instances.gap(settings, n)


def theorem_3(settings: BanditSettings, n: int) -> float:
    """The upper bound on the suboptimality of pessimistic MLE."""
    bandit = example(settings, n)
    arms = len(bandit.arms)
    coverage = pairwise_concentrability(bandit, bandit.pairs())
    second_term = arms * math.sqrt(math.log(n / settings.delta) / n)
    return coverage * LIMIT * (paper_radius(n, arms, LIMIT, settings.delta) + second_term)


def theorem_4(settings: BanditSettings, n: int, *, rates: bool) -> float:
    """Not a bound: the exact chance of an error, for Gaussian ratings or for comparisons."""
    if rates:
        return float(budget.rating_error(n, settings.gap, settings.noise))
    return float(budget.comparison_error(n, settings.gap))
