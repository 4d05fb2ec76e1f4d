"""A policy as a rollout uses it: in NumPy.

torch's overhead dwarfs a few observations, so our policies have copies here, which a test holds
equal to the modules of `policies.py`. They also let videos be drawn without torch, whose LLVM can
clash with Mesa's.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from pbrl.settings import Settings

# tanh squashes the log standard deviation of SAC's policy into [-5, 2].
LOG_STD_CENTRE = -1.5
LOG_STD_RADIUS = 3.5

NORM_EPSILON = 1e-5  # Added to the variance in layer norm, as torch does.

Arrays = Mapping[str, np.ndarray]  # The `state_dict()` of a policy's module.


class Policy(Protocol):
    """Maps observations to outputs, of which `ActionSpace.nearest` makes actions."""

    def sample_noise(self, shape: tuple[int, int], generator: np.random.Generator) -> np.ndarray:
        """The randomness for some steps, (steps, action size)."""

    def act(self, observation: np.ndarray, noise: np.ndarray | None = None) -> np.ndarray:
        """The outputs for (rows, size), with a row of noise for each; without, the likeliest."""


@dataclass(frozen=True)
class NumpyPolicy(Policy):
    """A multi-layer perceptron, to whose output noise is added."""

    arrays: Sequence[np.ndarray]  # Each layer's weight, (in, out), and then its bias, (out,).
    activation: Literal["relu", "tanh"]
    discrete: bool
    layer_norm: bool = False  # Before each activation, without a gain or a bias.
    squashes: bool = False  # The output is a mean and a spread, and the action is a tanh.
    std: np.ndarray | float = 1.0  # Of the noise, otherwise.

    def sample_noise(self, shape: tuple[int, int], generator: np.random.Generator) -> np.ndarray:
        if self.discrete:
            return generator.gumbel(size=shape).astype(np.float32)
        return self.std * generator.standard_normal(shape).astype(np.float32)

    def act(self, observation: np.ndarray, noise: np.ndarray | None = None) -> np.ndarray:
        hidden = observation
        for weight, bias in zip(self.arrays[:-2:2], self.arrays[1:-2:2], strict=True):
            hidden = hidden @ weight + bias
            if self.layer_norm:
                hidden = _layer_norm(hidden)
            hidden = hidden.clip(min=0) if self.activation == "relu" else np.tanh(hidden)
        output: np.ndarray = hidden @ self.arrays[-2] + self.arrays[-1]
        if not self.squashes:
            return output if noise is None else output + noise
        half = output.shape[-1] // 2
        mean, spread = output[..., :half], output[..., half:]
        if noise is not None:
            mean = mean + noise * np.exp(LOG_STD_CENTRE + LOG_STD_RADIUS * np.tanh(spread))
        action: np.ndarray = np.tanh(mean)
        return action


def sac_policy(state: Arrays, discrete: bool, settings: Settings) -> NumpyPolicy:
    """The copy of SAC's policy."""
    return NumpyPolicy(_layers(state), "relu", discrete, settings.sac.layer_norm_all, not discrete)


def ppo_policy(state: Arrays, discrete: bool, settings: Settings) -> NumpyPolicy:
    """The copy of PPO's policy."""
    std = 1.0 if discrete else np.exp(state["log_std"])
    return NumpyPolicy(_layers(state), "tanh", discrete, std=std)


def offline_policy(state: Arrays, discrete: bool, settings: Settings) -> NumpyPolicy:
    """The copy of the policy of IQL or of behaviour cloning. It is never asked to explore."""
    *hidden, weight, bias = _layers(state)
    if not discrete:  # A squashing policy has outputs for a spread too.
        weight, bias = (np.concatenate([each, 0 * each], -1) for each in (weight, bias))
    return NumpyPolicy([*hidden, weight, bias], "relu", discrete, squashes=not discrete)


def _layers(state: Arrays) -> list[np.ndarray]:
    arrays = []
    for layer in range(sum(name.endswith(".weight") for name in state)):
        name = f"network.layers.{layer}"
        arrays += [state[f"{name}.weight"][0], state[f"{name}.bias"][0, 0]]
    # As it lies in `FastSac`, so that no bit depends on whether the policy came from the store.
    arrays[-2] = np.asfortranarray(arrays[-2])
    if "standardise.scale" in state:  # That is linear, so the first layer can do it.
        scale = state["standardise.scale"]
        arrays[0] = arrays[0] / (scale + (scale == 0))[:, None]
        arrays[1] = arrays[1] - state["standardise.centre"] @ arrays[0]
    return arrays


def _layer_norm(hidden: np.ndarray) -> np.ndarray:
    """NumPy's sum is three times as quick as its mean."""
    size = hidden.shape[-1]
    centred = hidden - np.add.reduce(hidden, -1, keepdims=True) / size
    variance = np.add.reduce(centred * centred, -1, keepdims=True) / size
    normed: np.ndarray = centred * (variance + NORM_EPSILON) ** -0.5
    return normed
