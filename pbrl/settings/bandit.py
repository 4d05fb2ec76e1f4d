"""The settings of a bandit sweep."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from pbrl.settings.declaring import Feature, Rule, setting

TASK = "bandit"
MOST_ANSWERS = 1_000_000

Instance = Literal["random", "gap", "theorem-1", "theorem-2", "theorem-3", "theorem-4"]


def _instance_is(*names: Instance) -> Rule:
    return lambda settings: settings.bandit.instance in names


def _noise_matters(settings: Any) -> bool:
    """Comparisons have no noise of this kind, but it also sets the gap of Theorem 2."""
    return bool(settings.feedback == "rating" or settings.bandit.instance == "theorem-2")


_bandit = partial(setting, affects=["simulate"])
_shape = partial(_bandit, when=_instance_is("random", "gap", "theorem-3"))
_lcb = partial(_bandit, needs=[Feature.RATINGS])
_pmle = partial(_bandit, needs=[Feature.PREFERENCES])


@dataclass(frozen=True)
class BanditSettings:
    """The bandits that are drawn, how they are answered, and the two algorithms."""

    instance: Instance = _bandit("random")
    states: int = _shape(2, ge=1, le=100)
    actions: int = _shape(3, ge=2, le=30)
    gap: float = _bandit(0.2, when=_instance_is("gap", "theorem-4"), gt=0, le=1)
    on_best: float | None = _bandit(None, gt=0, lt=1)
    n: tuple[int, ...] = _bandit((100, 1000, 10_000))
    trials: int = _bandit(50, ge=1, le=100_000)
    bias: float = _bandit(1.0, ge=0.1, le=10)
    noise: float = _bandit(0.5, when=_noise_matters, ge=0, le=1000)
    noise_degree: int = _lcb(1, ge=1, le=9)
    c_b: float = _lcb(1.0, ge=0, le=1000)
    delta: float = _bandit(0.1, gt=0, lt=1)
    radius: float | None = _pmle(None, ge=0, le=1e6)
    stochastic: bool = _pmle(False)

    def shape(self, n: int) -> tuple[int, int]:
        """The instance's numbers of states and actions, when there are `n` answers."""
        fixed = {"theorem-1": (1, n // 2 + 1), "theorem-2": (1, 2), "theorem-4": (1, 2)}
        return fixed.get(self.instance, (self.states, self.actions))


@dataclass(frozen=True)
class MixtureSettings:
    """How the simulated annotators of a bandit differ from each other."""

    annotators: int = _bandit(50, when=lambda s: not s.mixture.alike, ge=1, le=200)
    leniency: float = _bandit(0.0, ge=0, le=1000)
    taste: float = _bandit(0.0, ge=0, le=1000)
    bias_spread: float = _bandit(0.0, ge=0, le=2)
    careless: float = _bandit(0.0, ge=0, le=1)

    @property
    def alike(self) -> bool:
        """Whether they do not differ at all."""
        return not (self.leniency or self.taste or self.bias_spread or self.careless)
