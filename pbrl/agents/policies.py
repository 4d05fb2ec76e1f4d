"""Policies as they act, apart from the agents that learn them.

Ours act in NumPy, since torch's overhead dwarfs a single observation. The same code is traced with
torch's tensors when a policy is exported, so the two cannot drift apart.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from pbrl.envs.actions import ActionSpace

if TYPE_CHECKING:
    from torch import nn

# tanh squashes the log standard deviation of SAC's policy into [-5, 2].
LOG_STD_CENTRE = -1.5
LOG_STD_RADIUS = 3.5


class Policy(Protocol):
    """Maps observations to actions in [-1, 1]."""

    def draw_noise(self, shape: tuple[int, int], generator: np.random.Generator) -> np.ndarray:
        """The randomness for some decisions, (decisions, action size)."""

    def act(self, observation: np.ndarray, noise: np.ndarray | None = None) -> np.ndarray:
        """The action for one observation and one row of noise; without noise, the likeliest."""

    def as_module(self) -> "nn.Module":
        """For export: from (rows, observation size) to the actions without noise."""


@dataclass(frozen=True)
class MlpPolicy(Policy):
    """A network of ReLU layers. A subclass says how its output becomes an action."""

    arrays: Sequence[Any]  # Each layer's weight, (in, out), and then its bias, (out,).
    library: ModuleType | None = None  # Of the arrays, if it is not NumPy.

    def draw_noise(self, shape: tuple[int, int], generator: np.random.Generator) -> np.ndarray:
        return generator.standard_normal(shape).astype(np.float32)

    def act(self, observation: Any, noise: Any = None) -> Any:
        hidden = observation
        for weight, bias in zip(self.arrays[:-2:2], self.arrays[1:-2:2], strict=True):
            hidden = (hidden @ weight + bias).clip(min=0)
        return self._action(hidden @ self.arrays[-2] + self.arrays[-1], noise, self.library or np)

    def as_module(self) -> "nn.Module":
        import torch

        from pbrl.compute.tensors import ArrayFunction

        def act(arrays: Sequence[torch.Tensor], observation: torch.Tensor) -> Any:
            return replace(self, arrays=arrays, library=torch).act(observation)

        return ArrayFunction(act, self.arrays)

    @abstractmethod
    def _action(self, output: Any, noise: Any, library: ModuleType) -> Any:
        """From the last layer's output, (..., outputs)."""


class SquashedGaussianPolicy(MlpPolicy):
    """SAC's: the tanh of a Gaussian, whose mean and spread the network gives."""

    def _action(self, output: Any, noise: Any, library: ModuleType) -> Any:
        size = output.shape[-1] // 2
        mean, spread = output[..., :size], output[..., size:]
        if noise is not None:
            log_std = LOG_STD_CENTRE + LOG_STD_RADIUS * library.tanh(spread)
            mean = mean + noise * library.exp(log_std)
        return library.tanh(mean)


def read_sac_policy(state: Mapping[str, np.ndarray], actions: ActionSpace) -> Policy:
    """The policy in `Sac.policy_state`."""
    arrays = []
    for layer in range(len(state) // 2):
        arrays += [state[f"policy.{layer}.weight"][0], state[f"policy.{layer}.bias"][0, 0]]
    arrays[-2] = np.asfortranarray(arrays[-2])  # As it lies in training, so that no bit differs.
    return SquashedGaussianPolicy(arrays)
