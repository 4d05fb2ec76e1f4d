"""The interfaces of an environment, and of a family of tasks."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from pbrl.envs.actions import ActionSpace
from pbrl.envs.scenes import Scene
from pbrl.settings import Settings


class Step(NamedTuple):
    """What one agent step leads to."""

    observation: np.ndarray  # (observation size,) float32, or with pictures a piece for each part
    reward: float  # Summed over the action's repeats. NaN if the task gives none.
    terminal: bool  # The task has ended, and pays nothing more.
    truncated: bool = False  # The task's own time limit has ended the episode.
    success: bool | None = None  # The task is solved at this moment. None if it does not say.


class Env(Protocol):
    """A task with flat observations, whose episodes are decided by their seeds and actions."""

    actions: ActionSpace
    agent_step_seconds: float  # How long an agent step lasts in the task's world.
    parts: tuple[tuple[int, ...], ...] = ()  # If it observes pictures: see `Pictures.parts`.
    has_time_limit: bool = False  # It is known to truncate each episode by itself.
    warnings: Sequence[str] = ()  # What its user should know of how it was adapted.

    def reset(self, seed: int) -> np.ndarray:
        """Begin an episode, and give its first observation."""

    def step(self, action: np.ndarray) -> Step:
        """Make one agent step. The action is in [-1, 1]."""

    def pose(self) -> np.ndarray:
        """What its family needs to draw this moment again, besides the episode's seed."""

    def input_names(self) -> list[str]:
        """What each number of an observation is called, and then each of an action."""

    def close(self) -> None:
        """Free what it holds."""


@dataclass(frozen=True)
class Camera:
    """Draws a task's scenes."""

    frames: Callable[[Scene], Iterator[np.ndarray]]  # Each is (size, size, 3) bytes.
    agent_step_seconds: float


@dataclass(frozen=True)
class TaskCost:
    """What it takes to step and to store a task, for `pbrl plan`."""

    observation_size: int
    action_size: int
    pose_size: int
    step_microseconds: int
    has_pictures: bool = False  # Of its own. Then `observation_size` counts their bytes.


class TaskFamily(Protocol):
    """Makes, draws and describes the tasks of one source."""

    names: Collection[str] = ()  # Its tasks, if they can be listed.
    # Its tasks are known to work and to have a reward. Any others are tried before a run starts.
    is_built_in: bool
    # It draws a moment from its stored pose, through `pbrl.compute.gl`. Otherwise it must play the
    # episode again from the start.
    draws_from_poses: bool
    has_common_scale: bool = False  # Its tasks' rewards have one range, so returns can be pooled.
    performer: str  # What annotators are told that they are watching, such as "robot".

    def parse(self, text: str) -> str | None:
        """The one spelling of the task that a user's text names, if it is one but not listed."""
        return None

    def has(self, task: str) -> bool:
        """Whether a task, in its one spelling, is of this family."""

    def missing(self) -> str | None:
        """What must be installed before its tasks can be made, and how, if anything must."""
        return None

    def make(self, task: str, settings: Settings) -> Env:
        """A new environment."""

    def camera(self, task: str, settings: Settings, size: int) -> AbstractContextManager[Camera]:
        """For frames of `size` pixels each way."""

    def cost(self, task: str, settings: Settings) -> TaskCost:
        """Known beforehand, or measured."""

    def title(self, task: str) -> str:
        """What annotators are told that the task is called."""

    def instructions(self, task: str, feedback: str) -> str | None:
        """What annotators should look for, if something has been written for this task."""
        return None

    def domain(self, task: str) -> str:
        """What its exploration is seeded by, so that related tasks explore alike."""
        return task

    def variants(self, task: str) -> list[str]:
        """The tasks that differ from this one in their reward alone, with itself."""
        return [task]

    def module(self, task: str) -> str | None:
        """The user's module that the task is in, if it is in one."""
        return None
