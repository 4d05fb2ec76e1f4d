"""Users' plugins: finding them by import path, calling them, and keeping their state.

This file has what teachers, queries and reward networks are given, and what they must give; see
docs/plugins.md. The folder imports only the settings.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from pbrl.plugins.errors import PartError, Unusable, describe_error
from pbrl.plugins.loading import CODE, code_folder, import_path, is_plugin, load, module
from pbrl.plugins.metrics import log
from pbrl.plugins.part import Part

if TYPE_CHECKING:
    from torch import nn

__all__ = [
    "CODE",
    "Part",
    "PartError",
    "Query",
    "RewardNetwork",
    "Segments",
    "Teacher",
    "Unusable",
    "code_folder",
    "describe_error",
    "import_path",
    "is_plugin",
    "load",
    "log",
    "module",
]


@dataclass
class Segments:
    """Each array is (pairs, sides, length, ...): left and right, or one side to be rated.

    Those that a query is given are `Candidates`, which have more.
    """

    observation: np.ndarray
    action: np.ndarray  # Scaled into [-1, 1], or one-hot.
    # Of a teacher, with `teacher.frames`: (pairs, sides, that many, height, width, 3) bytes.
    frames: np.ndarray | None = None

    log = staticmethod(log)


class Teacher(Protocol):
    """A teacher: a function, or a class whose instances are called."""

    def __call__(
        self, segments: Segments, true_reward: np.ndarray, generator: np.random.Generator, /
    ) -> np.ndarray:
        """For each pair, the probability that left is better, or a rating; NaN for no answer."""


class Query(Protocol):
    """A query: a function, or a class whose instances are called."""

    def __call__(
        self, segments: Segments, predicted: np.ndarray, generator: np.random.Generator, /
    ) -> np.ndarray:
        """A score for each pair; the highest are asked. `predicted` has the members first."""


class RewardNetwork(Protocol):
    """A user's reward network: a `torch.nn.Module` class, or a function that makes one."""

    def __call__(self, observations: int, actions: int, /) -> "nn.Module":
        """One member, from (rows, observations) and (rows, actions) to a reward for each row."""
