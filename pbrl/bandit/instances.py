"""Bandits with known rewards, the distributions of their data, and how well those cover them."""

import math
from dataclasses import dataclass

import numpy as np

from pbrl.bandit.data import Arms, Comparisons
from pbrl.settings.bandit import BanditSettings

LIMIT = 1.0  # R: rewards lie from 0 to this.


@dataclass(frozen=True)
class Bandit:
    arms: Arms
    rewards: np.ndarray  # Of each arm.
    sampling: np.ndarray  # d(s, a): how likely each is to be the one rated.
    balanced: bool = False  # Ratings go round the arms in turn instead.

    @property
    def optimal(self) -> np.ndarray:
        """Of equally good policies, the one that the data cover best."""
        return self.arms.best(self.rewards, self.sampling)

    def value(self, shares: np.ndarray) -> float:
        return float(self.arms.visits(shares) @ self.rewards)

    def suboptimality(self, shares: np.ndarray) -> float:
        """Eq. 1."""
        lost = self.rewards[self.optimal][self.arms.state] - self.rewards
        return float(self.arms.visits(shares) @ lost)

    def pairs(self) -> Comparisons:
        """d(s, a, b) as the `count`: two different actions of a state, drawn as for ratings."""
        each = [own[np.array(np.triu_indices(len(own), 1))] for own in self.arms.by_state]
        left, right = np.hstack(each)
        state, joint = self.arms.state[left], self.sampling[left] * self.sampling[right]
        chance = joint * (
            np.bincount(self.arms.state, self.sampling)[state] / np.bincount(state, joint)[state]
        )
        return Comparisons(left, right, chance, np.zeros(len(left)))


def concentrability(bandit: Bandit) -> float:
    """C* (Eq. 5); infinite where the data miss an optimal arm."""
    weights, covered = bandit.arms.weights, bandit.sampling[bandit.optimal]
    if (covered[weights > 0] == 0).any():
        return math.inf
    return float((weights[weights > 0] / covered[weights > 0]).max())


def pairwise_concentrability(bandit: Bandit, pairs: Comparisons) -> float:
    """C-dagger (Eq. 8); infinite where rewards can move the optimal value and no comparison."""
    arms, root = bandit.arms, pairs.root(len(bandit.arms))
    visits = arms.visits(arms.shares(bandit.optimal)) - 1 / len(arms)  # Rewards sum to zero.
    sigma, total = (root.T @ root).tocsr(), 0.0
    for own in arms.by_state:
        block = sigma[own][:, own].toarray()
        solved = np.linalg.pinv(block, 1e-12, hermitian=True) @ visits[own]
        if not np.allclose(block @ solved, visits[own], rtol=0, atol=1e-9):
            return math.inf
        total += visits[own] @ solved
    return math.sqrt(total)


def gap(settings: BanditSettings, n: int) -> float:
    """By which the best action leads all others, which earn nothing. `random` has none."""
    gaps = {
        "theorem-1": LIMIT,
        "theorem-2": min(LIMIT, settings.noise / math.sqrt(n)) ** (1 / settings.bias),
        "theorem-3": min(LIMIT, 4 / math.sqrt(n)),
        "theorem-4": settings.gap ** (1 / settings.bias),
    }
    return float(gaps.get(settings.instance, settings.gap))


def instance(settings: BanditSettings, n: int, generator: np.random.Generator) -> Bandit:
    """The best action has a random place, so that no way of breaking ties is favoured."""
    states, actions = settings.shape(n)
    rewards = generator.uniform(0, LIMIT, (states, actions))
    best = rewards == rewards.max(1, keepdims=True)
    if settings.instance != "random":
        rewards = best * gap(settings, n)
    share = settings.on_best or (0.5 if settings.instance == "theorem-1" else 1 / actions)
    sampling = np.where(best, share, (1 - share) / (actions - 1)) / states
    arms = Arms(np.repeat(np.arange(states), actions), np.full(states, 1 / states))
    balanced = settings.instance == "theorem-4" and not settings.on_best
    return Bandit(arms, rewards.ravel(), sampling.ravel(), balanced)
