"""Simulated annotators, who rate arms (Eqs. 2 and 3) or compare them (Eqs. 7 and 9)."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from pbrl.bandit.data import Comparisons, Ratings
from pbrl.bandit.instances import LIMIT, Bandit
from pbrl.settings.bandit import BanditSettings, MixtureSettings


@dataclass(frozen=True)
class PowerRating:
    """The h of Eq. 3 that specs can name: reward^bias, and an odd power of a standard Gaussian."""

    bias: float | np.ndarray
    noise: float  # The standard deviation of a rating.
    degree: int

    def __call__(self, reward: np.ndarray, draw: np.ndarray) -> np.ndarray:
        spread = math.sqrt(math.prod(range(1, 2 * self.degree, 2)))
        rating: np.ndarray = reward**self.bias + self.noise * draw**self.degree / spread
        return rating


class Annotators:
    """Each answer is from a random one of them. With the default mixture they are all alike."""

    def __init__(
        self,
        bandit: Bandit,
        settings: BanditSettings,
        mixture: MixtureSettings,
        generator: np.random.Generator,
    ) -> None:
        self._bandit, self._settings, self._generator = bandit, settings, generator
        self._size = size = 1 if mixture.alike else mixture.annotators
        self._bias = settings.bias * generator.lognormal(0, mixture.bias_spread, size)
        self._careless = generator.permutation(size) < round(mixture.careless * size)
        # Eq. 2's Delta: a part for all that they see, and a part for each arm.
        leniency = generator.normal(0, mixture.leniency, (size, 1))
        shape = size, len(bandit.arms)
        taste = generator.normal(0, mixture.taste, shape) if mixture.taste else 0
        self._delta = np.broadcast_to(leniency + taste, shape)

    def rate(self, n: int) -> Ratings:
        bandit, generator, settings = self._bandit, self._generator, self._settings
        size, who = len(bandit.arms), generator.integers(self._size, size=n)
        arm = (
            np.arange(n) % size if bandit.balanced else generator.choice(size, n, p=bandit.sampling)
        )
        h = PowerRating(self._bias[who], settings.noise, settings.noise_degree)
        # The careless rate some other reward, at random.
        looked_at = np.where(
            self._careless[who], generator.uniform(0, LIMIT, n), bandit.rewards[arm]
        )
        return Ratings(arm, h(looked_at, generator.standard_normal(n)) + self._delta[who, arm])

    def compare(self, n: int) -> Comparisons:
        generator, pairs = self._generator, self._bandit.pairs()
        count = generator.multinomial(n, pairs.count)
        left, right, count = (each[count > 0] for each in (pairs.left, pairs.right, count))
        felt = self._bandit.rewards ** self._bias[:, None] + self._delta
        chance = np.zeros(len(count))
        for own, careless in zip(felt, self._careless, strict=True):
            chance += 0.5 if careless else expit(own[left] - own[right])
        wins = generator.binomial(count, (chance / self._size).clip(0, 1))
        return Comparisons(left, right, count.astype(float), wins.astype(float))
