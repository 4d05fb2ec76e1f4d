"""Users' own parts, named by import path: what each must offer, and how it is found."""

import importlib
import os
import re
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

if TYPE_CHECKING:
    from torch import nn

CODE = "PBRL_CODE"  # Where users' modules lie, for processes that work in another folder.

_PATH = re.compile(r"((?:[A-Za-z_]\w*\.)*[A-Za-z_]\w*)[:.]([A-Za-z_]\w*)", re.ASCII)


class Unusable(ValueError):
    """A user's part does not do what it must. The message says all."""


@dataclass(frozen=True)
class Segments:
    """Each array is (pairs, sides, length, ...): left and right, or one side to be rated."""

    observation: np.ndarray
    action: np.ndarray  # Scaled into [-1, 1].


class Teacher(Protocol):
    def __call__(
        self, segments: Segments, true_reward: np.ndarray, generator: np.random.Generator, /
    ) -> np.ndarray:
        """For each pair, the probability that left is better, or a rating; NaN for no answer."""


class Query(Protocol):
    def __call__(
        self, segments: Segments, predicted: np.ndarray, generator: np.random.Generator, /
    ) -> np.ndarray:
        """A score for each pair; the highest are asked. `predicted` has the members first."""


class RewardNetwork(Protocol):
    def __call__(self, observations: int, actions: int, /) -> "nn.Module":
        """One member, from (rows, observations) and (rows, actions) to a reward for each row."""


def import_path(text: str) -> str | None:
    """`module:name`, if the text is that or `module.name`."""
    return f"{match[1]}:{match[2]}" if (match := _PATH.fullmatch(text)) else None


def is_own(value: str) -> bool:
    return ":" in value


def code_folder() -> str:
    """Make users' modules importable. They come last, so that none stands in for one of ours."""
    if (folder := os.environ.get(CODE) or os.getcwd()) not in sys.path:
        sys.path.append(folder)
        importlib.invalidate_caches()
    return folder


def module(name: str) -> Any:
    folder = code_folder()
    if name == "__main__":
        raise Unusable("workers cannot import __main__; move the part into a module of its own")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        remedy = f"work in its folder, or name that in {CODE}"
        remedy = "leave out .py" if name.endswith(".py") else remedy
        raise Unusable(f"no module {name} is installed, or in {folder}; {remedy}") from None


def load(path: str) -> Any:
    where, _, name = path.partition(":")
    if not callable(found := getattr(source := module(where), name, None)):
        raise Unusable(f"{source.__file__ or where} has no function or class {name}")
    return found


def numbers_from(path: str, segments: Segments, *more: object) -> np.ndarray:
    """What a teacher or a query says of each pair. A class is made anew, so it keeps nothing."""
    part, count = load(path), len(segments.action)
    copies = Segments(segments.observation.copy(), segments.action.copy())
    found = np.asarray((part() if isinstance(part, type) else part)(copies, *more), np.float64)
    if found.shape != (count,):
        raise Unusable(f"{path} must give one number for each of {count} pairs; got {found.shape}")
    return found
