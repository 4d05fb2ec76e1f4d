"""A policy as an MLflow model. This file is copied into each model, so it needs NumPy alone."""

from typing import Any

import numpy as np


class _Model:
    def __init__(self, path: str) -> None:
        with np.load(path) as saved:
            self._bounds, *self._arrays = (saved[f"arr_{n}"] for n in range(len(saved)))

    def predict(self, observations: Any, params: object = None) -> np.ndarray:
        """From flat observations, one or a row each, to actions within the task's bounds."""
        hidden, size = np.asarray(observations, np.float32), len(self._arrays[0])
        if hidden.shape[-1:] != (size,):
            raise ValueError(f"an observation has {size} numbers; got the shape {hidden.shape}")
        for weight, bias in zip(self._arrays[::2], self._arrays[1::2], strict=True):
            output = hidden @ weight + bias
            hidden = np.maximum(output, 0)
        low, high = self._bounds
        action: np.ndarray = (high + low) / 2 + (high - low) / 2 * np.tanh(output[..., : len(low)])
        return action.clip(low, high)


def _load_pyfunc(path: str) -> _Model:
    return _Model(path)
