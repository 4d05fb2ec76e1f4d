"""The concentrability coefficients: how well a bandit's data cover its optimal policy."""

import math

import numpy as np

from pbrl.bandit.data import Comparisons
from pbrl.bandit.instances import Bandit


def concentrability(bandit: Bandit) -> float:
    """C* (Eq. 5), for ratings. It is infinite where the data miss an optimal arm."""
    matters = bandit.arms.weights > 0
    covered = bandit.sampling[bandit.optimal][matters]
    if (covered == 0).any():
        return math.inf
    return float((bandit.arms.weights[matters] / covered).max())


def pairwise_concentrability(bandit: Bandit, pairs: Comparisons) -> float:
    """C-dagger (Eq. 8), for comparisons.

    It is infinite where a change of the rewards can move the optimal value and no comparison.
    """
    arms = bandit.arms
    root = pairs.laplacian_root(len(arms))
    sigma = (root.T @ root).tocsr()
    visits = arms.visits(arms.shares(bandit.optimal)) - 1 / len(arms)  # Rewards sum to zero.
    total = 0.0
    for own in arms.by_state:  # Sigma has one block for each state.
        block = sigma[own][:, own].toarray()
        solved = np.linalg.pinv(block, 1e-12, hermitian=True) @ visits[own]
        if not np.allclose(block @ solved, visits[own], rtol=0, atol=1e-9):
            return math.inf
        total += visits[own] @ solved
    return math.sqrt(total)
