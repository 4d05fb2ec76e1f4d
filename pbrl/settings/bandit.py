"""The settings of a bandit sweep. docs/spec.md says what each means."""

from dataclasses import dataclass
from typing import Literal

from pbrl.settings.declaring import within

TASK = "bandit"
MOST_ANSWERS = 1_000_000

Instance = Literal["random", "gap", "theorem-1", "theorem-2", "theorem-3", "theorem-4"]


@dataclass(frozen=True)
class BanditSettings:
    instance: Instance = "random"
    states: int = within(2, ge=1, le=100)
    actions: int = within(3, ge=2, le=30)
    gap: float = within(0.2, gt=0, le=1)
    on_best: float | None = within(None, gt=0, lt=1)
    n: tuple[int, ...] = (100, 1000, 10_000)
    trials: int = within(50, ge=1, le=100_000)
    bias: float = within(1.0, ge=0.1, le=10)
    noise: float = within(0.5, ge=0, le=1000)
    noise_degree: int = within(1, ge=1, le=9)
    c_b: float = within(1.0, ge=0, le=1000)
    delta: float = within(0.1, gt=0, lt=1)
    radius: float | None = within(None, ge=0, le=1e6)
    stochastic: bool = False

    def shape(self, n: int) -> tuple[int, int]:
        """The instance's states and actions."""
        fixed = {"theorem-1": (1, n // 2 + 1), "theorem-2": (1, 2), "theorem-4": (1, 2)}
        return fixed.get(self.instance, (self.states, self.actions))


@dataclass(frozen=True)
class MixtureSettings:
    annotators: int = within(50, ge=1, le=200)
    leniency: float = within(0.0, ge=0, le=1000)
    taste: float = within(0.0, ge=0, le=1000)
    bias_spread: float = within(0.0, ge=0, le=2)
    careless: float = within(0.0, ge=0, le=1)

    @property
    def alike(self) -> bool:
        return not (self.leniency or self.taste or self.bias_spread or self.careless)
