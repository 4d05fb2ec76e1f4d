"""What the paper's theorems say of a sweep's instances. Their unknown constants are taken as 1."""

import math

import numpy as np
from scipy import special

from pbrl.bandit import budget, instances
from pbrl.bandit.instances import LIMIT, Bandit
from pbrl.bandit.pmle import paper_radius
from pbrl.settings.bandit import BanditSettings


def example(settings: BanditSettings, n: int) -> Bandit:
    """Trials differ in their rewards only, and so not in how well the data cover them."""
    return instances.instance(settings, n, np.random.default_rng(0))


def theorem_1(settings: BanditSettings, n: int) -> float:
    """It names no number, so this is its mechanism: that an action rated once beats the best."""
    others, share = n // 2, settings.on_best or 0.5
    rate = n * (1 - share) / others
    penalty = settings.c_b * settings.noise * math.sqrt(math.log((others + 1) / settings.delta))
    needed = LIMIT + penalty * (1 - 1 / math.sqrt(n * share))
    spread = math.sqrt(math.prod(range(1, 2 * settings.noise_degree, 2)))
    draw = max(0, needed * spread / (settings.noise or 1e-9)) ** (1 / settings.noise_degree)
    return -LIMIT * math.expm1(-others * rate * math.exp(-rate) * special.ndtr(-draw))


def theorem_2(settings: BanditSettings, n: int) -> float:
    """The lower bound: the inverse of the bias, at V / sqrt(n)."""
    return instances.gap(settings, n)


def theorem_3(settings: BanditSettings, n: int) -> float:
    """The upper bound."""
    bandit = example(settings, n)
    arms, coverage = len(bandit.arms), instances.pairwise_concentrability(bandit, bandit.pairs())
    second = arms * math.sqrt(math.log(n / settings.delta) / n)
    return coverage * LIMIT * (paper_radius(n, arms, LIMIT, settings.delta) + second)


def theorem_4(settings: BanditSettings, n: int, *, rates: bool) -> float:
    """Not a bound: the exact chance of an error, for Gaussian ratings or for comparisons."""
    if rates:
        return float(budget.rating_error(n, settings.gap, settings.noise))
    return float(budget.comparison_error(n, settings.gap))
