"""The policy as it acts: NumPy alone, since torch's overhead dwarfs a single observation."""

from dataclasses import dataclass

import numpy as np

# tanh squashes the policy's log standard deviation into [-5, 2].
LOG_STD_CENTRE, LOG_STD_RADIUS = -1.5, 3.5


@dataclass(frozen=True)
class Policy:
    layers: tuple[tuple[np.ndarray, np.ndarray], ...]  # (weight (in, out), bias (out,))

    def act(self, observation: np.ndarray, noise: np.ndarray | None = None) -> np.ndarray:
        """The action for standard normal `noise`; without noise, the most central one."""
        hidden = observation
        for weight, bias in self.layers[:-1]:
            hidden = np.maximum(hidden @ weight + bias, 0)
        weight, bias = self.layers[-1]
        mean, spread = (hidden @ weight + bias).reshape(2, -1)
        if noise is not None:
            mean = mean + noise * np.exp(LOG_STD_CENTRE + LOG_STD_RADIUS * np.tanh(spread))
        action: np.ndarray = np.tanh(mean)
        return action
