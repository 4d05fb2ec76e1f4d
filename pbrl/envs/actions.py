"""A task's actions, and the one place where they are scaled.

Agents, reward models and the replay have every action in [-1, 1], or one-hot. Only the environment
and what is exported speak in the task's own units.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

UNBOUNDED = 1e9  # Environments write "no limit" as 1e10, the largest float or infinity.


@dataclass(frozen=True)
class ActionSpace:
    """The range of each number in an action. Its arrays may be NumPy's or torch's."""

    low: Any  # (action size,)
    high: Any

    discrete = False

    @property
    def size(self) -> int:
        """The numbers in one action."""
        return len(self.low)

    @property
    def bounds(self) -> np.ndarray:
        """(2, size): the lowest action, and the highest."""
        return np.stack([self.low, self.high])

    @cached_property
    def _centre(self) -> Any:
        return (self.high + self.low) / 2

    @cached_property
    def _radius(self) -> Any:
        return (self.high - self.low) / 2

    def to_task(self, action: Any) -> Any:
        """From (..., size) in [-1, 1] to the task's units."""
        return (self._centre + self._radius * action).clip(self.low, self.high)

    def from_task(self, action: Any) -> Any:
        """The inverse of `to_task`. A number that cannot vary comes to 0."""
        return (action - self._centre) / (self._radius + (self._radius == 0))

    def sample(self, count: int, generator: np.random.Generator) -> np.ndarray:
        """(count, size) uniformly random actions."""
        return generator.uniform(-1, 1, (count, self.size)).astype(np.float32)

    def wander(self, count: int, generator: np.random.Generator, correlation: float) -> np.ndarray:
        """As `sample`, but each action is correlated with the one before."""
        normal = generator.standard_normal((count, self.size))
        for before, row in pairwise(normal):
            row[:] = correlation * before + math.sqrt(1 - correlation**2) * row
        uniform = np.vectorize(math.erf, [np.float32])(normal / math.sqrt(2))
        return self.nearest(uniform)

    def nearest(self, output: np.ndarray) -> np.ndarray:
        """The actions that a policy's outputs, (..., size), stand for."""
        return output.clip(-1, 1)


@dataclass(frozen=True)
class DiscreteActions(ActionSpace):
    """One of some whole numbers, from `low` to `high`. Within pbrl such an action is one-hot."""

    choices: Any  # (size,): those numbers

    discrete = True

    @property
    def size(self) -> int:
        return len(self.choices)

    def to_task(self, action: Any) -> Any:
        """From (..., size) to the number with the highest score, (...)."""
        return action.argmax(-1) + self.choices[0]

    def from_task(self, action: Any) -> Any:
        # With `low` for its type, since NumPy and torch share no way to make floats of bools.
        return (action[..., None] == self.choices) * (0 * self.low + 1)

    def sample(self, count: int, generator: np.random.Generator) -> np.ndarray:
        chosen = generator.integers(self.size, size=(count, 1))
        one_hot: np.ndarray = (chosen == np.arange(self.size)).astype(np.float32)
        return one_hot

    def nearest(self, output: np.ndarray) -> np.ndarray:
        return np.asarray(output.argmax(-1)[..., None] == np.arange(self.size), np.float32)


def action_space(bounds: Any, *, discrete: bool) -> ActionSpace:
    """The space with these `bounds`, as they are stored, in float32."""
    low, high = np.asarray_chkfinite(bounds, np.float32)
    if discrete:
        return DiscreteActions(low, high, np.arange(int(low[0]), int(high[0]) + 1))
    # Inwards, since the nearest float32 may be an action that the task's own bounds forbid.
    exact_low, exact_high = np.asarray(bounds, np.float64)
    inner_low = np.where(low < exact_low, np.nextafter(low, np.float32(np.inf)), low)
    inner_high = np.where(high > exact_high, np.nextafter(high, np.float32(-np.inf)), high)
    has_room = inner_low <= inner_high  # Not so from 0.1 to 0.1.
    return ActionSpace(np.where(has_room, inner_low, low), np.where(has_room, inner_high, high))
