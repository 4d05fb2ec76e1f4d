"""Two choices for the radius of the confidence set, in the norm of Sigma."""

import math

from scipy import special

from pbrl.bandit.data import Comparisons


def default_radius(data: Comparisons, arms: int, delta: float) -> float:
    """The chi-squared radius. Where gaps are small, it holds the true rewards but for `delta`."""
    components = data.components(arms).max() + 1
    rank = arms - components
    return 2 * math.sqrt(special.chdtri(rank, delta) / data.count.sum())


def paper_radius(n: float, arms: int, limit: float, delta: float) -> float:
    """The radius of Theorem 3 for n comparisons, with its constant taken as 1."""
    one_over_gamma = 2 + 2 * math.cosh(min(limit * math.sqrt(arms), 600))
    return one_over_gamma * math.sqrt((arms - math.log(delta)) / n)
