"""Simulated annotators, who rate arms (Eqs. 2 and 3) or compare them (Eqs. 7 and 9)."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from pbrl.bandit.data import Comparisons, Ratings
from pbrl.bandit.instances import LIMIT, Bandit
from pbrl.settings.bandit import BanditSettings, MixtureSettings


def gaussian_power_std(degree: int) -> float:
    """The standard deviation of an odd power of a standard Gaussian: sqrt((2 degree - 1)!!)."""
    return math.sqrt(math.prod(range(1, 2 * degree, 2)))


@dataclass(frozen=True)
class PowerRating:
    """The rating model h of Eq. 3 that specs can name: reward^bias plus noise."""

    bias: float | np.ndarray
    noise: float  # The standard deviation of a rating.
    degree: int  # The noise is this odd power of a standard Gaussian.

    def __call__(self, reward: np.ndarray, draw: np.ndarray) -> np.ndarray:
        """The ratings of some rewards, given a standard Gaussian draw for each."""
        noise = self.noise * draw**self.degree / gaussian_power_std(self.degree)
        rating: np.ndarray = reward**self.bias + noise
        return rating


class Annotators:
    """A crowd, from which each answer takes a random member. By default they are all alike."""

    def __init__(
        self,
        bandit: Bandit,
        settings: BanditSettings,
        mixture: MixtureSettings,
        generator: np.random.Generator,
    ) -> None:
        self._bandit = bandit
        self._settings = settings
        self._generator = generator
        self._size = 1 if mixture.alike else mixture.annotators
        self._bias = settings.bias * generator.lognormal(0, mixture.bias_spread, self._size)
        self._careless = generator.permutation(self._size) < round(mixture.careless * self._size)

        # The offset is Delta in Eq. 2. Leniency is the same for every arm, and taste is not.
        shape = (self._size, len(bandit.arms))
        leniency = generator.normal(0, mixture.leniency, (self._size, 1))
        taste = generator.normal(0, mixture.taste, shape) if mixture.taste else 0
        self._offset = np.broadcast_to(leniency + taste, shape)

    def rate(self, n: int) -> Ratings:
        """Draw n arms from the bandit's data distribution, and rate each (Eqs. 2 and 3)."""
        bandit, generator = self._bandit, self._generator
        annotator = generator.integers(self._size, size=n)
        if bandit.balanced:
            arm = np.arange(n) % len(bandit.arms)
        else:
            arm = generator.choice(len(bandit.arms), n, p=bandit.sampling)

        # A careless annotator rates a random reward in place of the arm's.
        random_reward = generator.uniform(0, LIMIT, n)
        reward = np.where(self._careless[annotator], random_reward, bandit.rewards[arm])
        h = PowerRating(self._bias[annotator], self._settings.noise, self._settings.noise_degree)
        return Ratings(arm, h(reward, generator.standard_normal(n)) + self._offset[annotator, arm])

    def compare(self, n: int) -> Comparisons:
        """Draw n pairs from the bandit's data distribution, and compare each (Eqs. 7 and 9)."""
        pairs = self._bandit.pairs()
        count = self._generator.multinomial(n, pairs.count)
        drawn = count > 0
        left, right, count = pairs.left[drawn], pairs.right[drawn], count[drawn]

        perceived = self._bandit.rewards ** self._bias[:, None] + self._offset  # (annotators, arms)
        summed_chance = np.zeros(len(count))
        for rewards, careless in zip(perceived, self._careless, strict=True):
            summed_chance += 0.5 if careless else expit(rewards[left] - rewards[right])
        wins = self._generator.binomial(count, (summed_chance / self._size).clip(0, 1))
        return Comparisons(left, right, count.astype(float), wins.astype(float))
