"""A task's actions, and the one place where they are scaled.

Agents, reward models and the replay have every action in [-1, 1]. Only the environment and what is
exported speak in the task's own units.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

UNBOUNDED = 1e9  # Environments write "no limit" as 1e10, the largest float or infinity.


@dataclass(frozen=True)
class ActionSpace:
    """The range of each number in an action. Its arrays may be NumPy's or torch's."""

    low: Any  # (action size,)
    high: Any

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
