"""Bandits with known rewards, and the distributions that their data are drawn from."""

import math
from dataclasses import dataclass

import numpy as np

from pbrl.bandit.data import Arms, Comparisons
from pbrl.settings.bandit import BanditSettings

LIMIT = 1.0  # R: rewards lie from 0 to this.


@dataclass(frozen=True)
class Bandit:
    """A bandit whose true rewards are known, so that a policy can be scored."""

    arms: Arms
    rewards: np.ndarray  # (arms,)
    sampling: np.ndarray  # (arms,): d(s, a), how likely each arm is to be the one rated.
    balanced: bool = False  # Ratings go round the arms in turn instead.

    @property
    def optimal(self) -> np.ndarray:
        """(states,): the best policy. Of equally good ones, that which the data cover best."""
        return self.arms.best(self.rewards, self.sampling)

    @property
    def regrets(self) -> np.ndarray:
        """(arms,): how much less each arm earns than the best one of its state."""
        regrets: np.ndarray = self.rewards[self.optimal][self.arms.state] - self.rewards
        return regrets

    def value(self, shares: np.ndarray) -> float:
        """The expected reward of the stochastic policy `shares`, which is (arms,)."""
        return float(self.arms.visits(shares) @ self.rewards)

    def suboptimality(self, shares: np.ndarray) -> float:
        """By how much the policy's value falls short of the best (Eq. 1)."""
        return float(self.arms.visits(shares) @ self.regrets)

    def error_rate(self, shares: np.ndarray) -> float:
        """How often the policy takes an action that is not the best."""
        return float(self.arms.visits(shares) @ np.where(self.regrets > 0, 1.0, 0.0))

    def pairs(self) -> Comparisons:
        """Every two actions of a state, with their probability d(s, a, b) as the `count`.

        The two are drawn as for ratings, on the condition that they differ.
        """
        by_state = [own[np.array(np.triu_indices(len(own), 1))] for own in self.arms.by_state]
        left, right = np.hstack(by_state)
        state = self.arms.state[left]
        joint = self.sampling[left] * self.sampling[right]
        state_chance = np.bincount(self.arms.state, self.sampling)
        chance = joint * (state_chance[state] / np.bincount(state, joint)[state])
        return Comparisons(left, right, count=chance, wins=np.zeros(len(left)))


def gap(settings: BanditSettings, n: int) -> float:
    """By how much the best action leads all others, which earn nothing. `random` ignores it."""
    gaps = {
        "theorem-1": LIMIT,
        "theorem-2": min(LIMIT, settings.noise / math.sqrt(n)) ** (1 / settings.bias),
        "theorem-3": min(LIMIT, 4 / math.sqrt(n)),
        "theorem-4": settings.gap ** (1 / settings.bias),
    }
    return float(gaps.get(settings.instance, settings.gap))


def draw_bandit(settings: BanditSettings, n: int, generator: np.random.Generator) -> Bandit:
    """A bandit of the kind `settings.instance`, for a dataset of n answers.

    The best action has a random place, so that no way of breaking ties is favoured.
    """
    states, actions = settings.shape(n)
    rewards = generator.uniform(0, LIMIT, (states, actions))
    is_best = rewards == rewards.max(1, keepdims=True)
    if settings.instance != "random":
        rewards = np.where(is_best, gap(settings, n), 0.0)

    on_best = settings.on_best or (0.5 if settings.instance == "theorem-1" else 1 / actions)
    sampling = np.where(is_best, on_best, (1 - on_best) / (actions - 1)) / states
    arms = Arms(np.repeat(np.arange(states), actions), np.full(states, 1 / states))
    balanced = settings.instance == "theorem-4" and not settings.on_best
    return Bandit(arms, rewards.ravel(), sampling.ravel(), balanced)
