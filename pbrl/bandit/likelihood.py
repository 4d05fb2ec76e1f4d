"""The rewards under which some comparisons are likeliest, by Bradley, Terry and Luce (Eq. 7)."""

import numpy as np
from scipy import optimize, special

from pbrl.bandit.data import Comparisons

_MOST_PASSES = 100
_BALANCE = 1e-8  # How near to zero the rewards' mean must come.


def maximise(data: Comparisons, arms: int, limit: float) -> np.ndarray:
    """One maximum over the rewards that sum to 0 and lie within +-`limit`.

    Bounds are L-BFGS-B's own, and the sum is held by an augmented Lagrangian. A cone solver would
    stall where an arm always wins, which sparse data is full of.
    """
    met = np.bincount(data.left, data.count, arms) + np.bincount(data.right, data.count, arms)
    scale = np.sqrt(met.clip(1))  # Then every arm's curvature is about the same.
    rewards, price, stiffness = np.zeros(arms), 0.0, 1 / np.square(1 / scale).sum()

    def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        f = scaled / scale
        gaps, total = f[data.left] - f[data.right], f.sum()
        excess = data.count * special.expit(gaps) - data.wins
        slope = np.bincount(data.left, excess, arms) - np.bincount(data.right, excess, arms)
        value = (data.count * np.logaddexp(0, gaps) - data.wins * gaps).sum()
        value += total * (price + stiffness * total / 2)
        return value, (slope + price + stiffness * total) / scale

    bounds = optimize.Bounds(-limit * scale, limit * scale)
    options = {"ftol": 1e-15, "gtol": 1e-8, "maxiter": 5000}
    for _ in range(_MOST_PASSES):
        found = optimize.minimize(loss, rewards * scale, jac=True, bounds=bounds, options=options)
        rewards = found.x / scale
        if abs(rewards.mean()) < _BALANCE * limit:
            break
        price, stiffness = price + stiffness * rewards.sum(), 4 * stiffness
    return rewards
