"""Users' own parts, named by import path: what each must offer, and how it is found."""

import importlib
import os
import re
import sys
import sysconfig
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

if TYPE_CHECKING:
    from torch import nn

CODE = "PBRL_CODE"  # Where users' modules lie, for processes that work in another folder.

_NOT_USERS = (
    Path(sysconfig.get_path("stdlib")),
    *(Path(__file__).parent.parent / package for package in ("pbrl", "orchestrator", "workers")),
)
_PATH = re.compile(r"((?:[A-Za-z_]\w*\.)*[A-Za-z_]\w*)[:.]([A-Za-z_]\w*)", re.ASCII)


class Unusable(ValueError):
    """A user's part does not do what it must. The message says all."""


@dataclass(frozen=True)
class Segments:
    """Each array is (pairs, sides, length, ...): left and right, or one side to be rated."""

    observation: np.ndarray
    action: np.ndarray  # Scaled into [-1, 1].


class Teacher(Protocol):
    """A user's teacher: a function, or a class whose instances are called."""

    def __call__(
        self, segments: Segments, true_reward: np.ndarray, generator: np.random.Generator, /
    ) -> np.ndarray:
        """For each pair, the probability that left is better, or a rating; NaN for no answer."""


class Query(Protocol):
    """A user's query: a function, or a class whose instances are called."""

    def __call__(
        self, segments: Segments, predicted: np.ndarray, generator: np.random.Generator, /
    ) -> np.ndarray:
        """A score for each pair; the highest are asked. `predicted` has the members first."""


class RewardNetwork(Protocol):
    """A user's reward network: a `torch.nn.Module` class, or a function that makes one."""

    def __call__(self, observations: int, actions: int, /) -> "nn.Module":
        """One member, from (rows, observations) and (rows, actions) to a reward for each row."""


def import_path(text: str) -> str | None:
    """`module:name`, if the text is that or `module.name`."""
    return f"{match[1]}:{match[2]}" if (match := _PATH.fullmatch(text)) else None


def is_plugin(value: str | None) -> bool:
    """Whether a setting's value is an import path, and not the name of one of ours."""
    return ":" in (value or "")


def code_folder() -> str:
    """Make users' modules importable. They come last, so that none stands in for one of ours."""
    if (folder := os.environ.get(CODE) or os.getcwd()) not in sys.path:
        sys.path.append(folder)
        importlib.invalidate_caches()
    return folder


def module(name: str) -> Any:
    """Import a user's module."""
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
    """The function or class at an import path."""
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


def describe_error(error: BaseException) -> str:
    """The error, with the innermost line of the user's own code that led to it."""
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if _is_users(frame.filename)]
    place = f" ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else ""
    return f"{type(error).__name__}: {error}{place}"


def _is_users(file: str) -> bool:
    path = Path(file)
    installed = "site-packages" in path.parts or "dist-packages" in path.parts
    return path.is_absolute() and not installed and not any(map(path.is_relative_to, _NOT_USERS))
