"""Policies as they act, apart from the agents that learn them.

Ours act in NumPy, since torch's overhead dwarfs a single observation. The same code is traced with
torch's tensors when a policy is exported, so the two cannot drift apart.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np

from pbrl.envs.actions import ActionSpace
from pbrl.settings import Settings

if TYPE_CHECKING:
    from torch import nn

# tanh squashes the log standard deviation of SAC's policy into [-5, 2].
LOG_STD_CENTRE = -1.5
LOG_STD_RADIUS = 3.5

NORM_EPSILON = 1e-5  # Added to the variance in layer norm, as torch does.


class Policy(Protocol):
    """Maps observations to outputs, of which `ActionSpace.nearest` makes actions."""

    def draw_noise(self, shape: tuple[int, int], generator: np.random.Generator) -> np.ndarray:
        """The randomness for some decisions, (decisions, action size)."""

    def act(self, observation: np.ndarray, noise: np.ndarray | None = None) -> np.ndarray:
        """The output for one observation and one row of noise; without noise, the likeliest."""

    def as_module(self) -> "nn.Module":
        """For export: from (rows, observation size) to the outputs without noise."""


@dataclass(frozen=True)
class MlpPolicy(Policy):
    """A multi-layer perceptron, to whose output a subclass's noise is added."""

    arrays: Sequence[Any]  # Each layer's weight, (in, out), and then its bias, (out,).
    activation: Literal["relu", "tanh"] = "relu"
    layer_norm: bool = False  # Before each activation, without a gain or a bias.
    library: ModuleType | None = None  # Of the arrays, if it is not NumPy.

    squashes = False  # Whether the action is the tanh of the first half of the output.

    def draw_noise(self, shape: tuple[int, int], generator: np.random.Generator) -> np.ndarray:
        return generator.standard_normal(shape).astype(np.float32)

    def act(self, observation: Any, noise: Any = None) -> Any:
        library = self.library or np
        hidden = observation
        for weight, bias in zip(self.arrays[:-2:2], self.arrays[1:-2:2], strict=True):
            hidden = hidden @ weight + bias
            if self.layer_norm:
                hidden = _layer_norm(hidden)
            hidden = hidden.clip(min=0) if self.activation == "relu" else library.tanh(hidden)
        return self._with_noise(hidden @ self.arrays[-2] + self.arrays[-1], noise, library)

    def as_module(self) -> "nn.Module":
        import torch

        from pbrl.compute.tensors import ArrayFunction

        def act(arrays: Sequence[torch.Tensor], observation: torch.Tensor) -> Any:
            return replace(self, arrays=arrays, library=torch).act(observation)

        return ArrayFunction(act, self.arrays)

    def _with_noise(self, output: Any, noise: Any, library: ModuleType) -> Any:
        return output if noise is None else output + noise


class SquashedGaussianPolicy(MlpPolicy):
    """SAC's: the tanh of a Gaussian, whose mean and spread the network gives."""

    squashes = True

    def _with_noise(self, output: Any, noise: Any, library: ModuleType) -> Any:
        size = output.shape[-1] // 2
        mean, spread = output[..., :size], output[..., size:]
        if noise is not None:
            log_std = LOG_STD_CENTRE + LOG_STD_RADIUS * library.tanh(spread)
            mean = mean + noise * library.exp(log_std)
        return library.tanh(mean)


@dataclass(frozen=True, kw_only=True)
class GaussianPolicy(MlpPolicy):
    """PPO's: the network gives the mean, and the spread is the same in every state."""

    std: np.ndarray  # (action size,)

    def draw_noise(self, shape: tuple[int, int], generator: np.random.Generator) -> np.ndarray:
        noise: np.ndarray = self.std * super().draw_noise(shape, generator)
        return noise


class CategoricalPolicy(MlpPolicy):
    """For discrete actions. With Gumbel noise, the highest logit is a draw from their softmax."""

    def draw_noise(self, shape: tuple[int, int], generator: np.random.Generator) -> np.ndarray:
        return generator.gumbel(size=shape).astype(np.float32)


def read_sac_policy(
    state: Mapping[str, np.ndarray], actions: ActionSpace, settings: Settings
) -> Policy:
    """The policy in the `policy_state` of either kind of SAC."""
    arrays = _linear_layers(state) if actions.discrete else _stacked_layers(state)
    if settings.sac.standardise:  # That is linear, so the first layer can do it.
        arrays[0] = arrays[0] / state["scale"][:, None]
        arrays[1] = arrays[1] - state["centre"] @ arrays[0]
    kind = CategoricalPolicy if actions.discrete else SquashedGaussianPolicy
    return kind(arrays, layer_norm=settings.sac.layer_norm_all)


def read_ppo_policy(
    state: Mapping[str, np.ndarray], actions: ActionSpace, settings: Settings
) -> Policy:
    """The policy in PPO's `policy_state`."""
    if actions.discrete:
        return CategoricalPolicy(_linear_layers(state), "tanh")
    return GaussianPolicy(_linear_layers(state), "tanh", std=np.exp(state["log_std"]))


def _linear_layers(state: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """Of a `torch.nn.Sequential` that is stored as `policy`."""
    places = sorted(int(name.split(".")[1]) for name in state if name.endswith(".weight"))
    arrays = []
    for place in places:
        arrays += [state[f"policy.{place}.weight"].T, state[f"policy.{place}.bias"]]
    return arrays


def _stacked_layers(state: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """Of an `mlp.Mlp` with one member, that is stored as `policy`."""
    arrays = []
    for layer in range(sum(name.endswith(".weight") for name in state)):
        arrays += [state[f"policy.{layer}.weight"][0], state[f"policy.{layer}.bias"][0, 0]]
    arrays[-2] = np.asfortranarray(arrays[-2])  # As it lies in training, so that no bit differs.
    return arrays


def _layer_norm(hidden: Any) -> Any:
    """Over the last axis. NumPy's sum is three times as quick as its mean."""
    width = hidden.shape[-1]
    centred = hidden - hidden.sum(-1, keepdims=True) / width
    return centred * ((centred * centred).sum(-1, keepdims=True) / width + NORM_EPSILON) ** -0.5
