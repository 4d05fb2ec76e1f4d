"""The rewards under which some comparisons are likeliest, by Bradley, Terry and Luce (Eq. 7)."""

import numpy as np
from scipy import optimize, special

from pbrl.bandit.data import Comparisons

_MOST_PASSES = 100
_MEAN_TOLERANCE = 1e-8  # How near to zero the rewards' mean must come, in units of the limit.


def maximise(data: Comparisons, arms: int, limit: float) -> np.ndarray:
    """(arms,): a maximum-likelihood estimate among rewards that sum to 0 and lie within +-`limit`.

    Bounds are L-BFGS-B's own, and the sum is held by an augmented Lagrangian. A cone solver would
    stall where an arm always wins, which sparse data is full of.
    """
    scale = np.sqrt(data.count_by_arm(arms).clip(1))  # Then every arm's curvature is about equal.
    multiplier = 0.0
    penalty = 1 / np.square(1 / scale).sum()

    def loss_and_gradient(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        rewards = scaled / scale
        gaps = rewards[data.left] - rewards[data.right]
        total = rewards.sum()
        loss = (data.count * np.logaddexp(0, gaps) - data.wins * gaps).sum()
        loss += total * (multiplier + penalty * total / 2)
        excess = data.count * special.expit(gaps) - data.wins
        slope = np.bincount(data.left, excess, arms) - np.bincount(data.right, excess, arms)
        return loss, (slope + multiplier + penalty * total) / scale

    bounds = optimize.Bounds(-limit * scale, limit * scale)
    options = {"ftol": 1e-15, "gtol": 1e-8, "maxiter": 5000}
    rewards = np.zeros(arms)
    for _ in range(_MOST_PASSES):
        solution = optimize.minimize(
            loss_and_gradient, rewards * scale, jac=True, bounds=bounds, options=options
        )
        rewards = solution.x / scale
        if abs(rewards.mean()) < _MEAN_TOLERANCE * limit:
            break
        multiplier += penalty * rewards.sum()
        penalty *= 4
    return rewards
