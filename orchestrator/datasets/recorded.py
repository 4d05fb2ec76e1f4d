"""Episodes as a user has recorded them, in any format, and the task that they must suit."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from orchestrator.errors import BadInput
from orchestrator.system.plugin_errors import explained
from pbrl.envs import make_env
from pbrl.envs.actions import ActionSpace
from pbrl.settings import Settings

MOST_NUMBERS = 500_000_000  # In all of a set's observations and actions.
MOST_PICTURE_BYTES = 5 * 10**9


@dataclass(frozen=True)
class Names:
    """A column of text that has few different values."""

    number: np.ndarray  # (rows,): an index into the next, or -1 for an empty cell
    text: Sequence[str]  # In the order in which they first appear.


@dataclass(frozen=True, kw_only=True)
class Recorded:
    """A row for each agent step, in order. What the set does not say is None."""

    row: np.ndarray  # (rows,): its number in the set, which may have other tasks' rows too
    observation: np.ndarray  # (rows, size)
    action: np.ndarray  # (rows, size), in the task's units. A discrete action is one number.
    next_observation: np.ndarray | None
    reward: np.ndarray | None  # (rows,), as are the next three.
    terminated: np.ndarray | None
    truncated: np.ndarray | None
    step: np.ndarray | None = None  # Any count that rises within an episode.
    episode: Names | None = None
    input_names: Sequence[str]  # Of each number in an observation, and then in an action.
    # For each camera, each row's picture. `observation` has only the other numbers, if any.
    pictures: Sequence[Sequence[np.ndarray]] = ()
    next_pictures: Sequence[Sequence[np.ndarray]] = ()

    bounds: np.ndarray | None = None  # (2, size): the lowest action that it allows, and the highest
    discrete: bool | None = None

    video: Names | None = None  # Paths, from the set's folder.
    video_seconds: np.ndarray | None = None  # (rows,)
    camera: str | None = None  # Whose videos those are, if the set names its cameras.
    files: Sequence[Path] = ()  # The tables that it was read from.

    # These are of `pbrl export --replay`.
    task: str | None = None
    action_repeat: int | None = None
    episode_seed: np.ndarray | None = None
    pose: np.ndarray | None = None


@dataclass(frozen=True)
class Simulator:
    """What is known of a task without stepping it."""

    task: str
    observation_size: int
    actions: ActionSpace
    pose_size: int
    input_names: Sequence[str]
    wrappers: Sequence[str]
    parts: tuple[tuple[int, ...], ...]  # With pictures, which `observation_size` does not count.

    @staticmethod
    def of(task: str, settings: Settings) -> "Simulator":
        """Make the task's environment, and look at it."""
        with explained(task), closing(make_env(task, settings)) as env:
            size, wrappers, parts = env.reset(0).size, getattr(env, "wrappers", []), env.parts
            size = sum(each[0] for each in parts if len(each) == 1) if parts else size
            names = env.input_names()
            return Simulator(task, size, env.actions, len(env.pose()), names, wrappers, parts)


def require_small(path: Path, numbers: int = 0, pixel_bytes: int = 0) -> None:
    """Refuse a set before it fills the memory."""
    if numbers > MOST_NUMBERS:
        raise BadInput(f"{path}: holds {numbers:,} numbers, and the limit is {MOST_NUMBERS:,}")
    if pixel_bytes > MOST_PICTURE_BYTES:
        raise BadInput(
            f"{path}: its pictures come to over {MOST_PICTURE_BYTES / 1e9:g} GB, the limit"
        )


def numbered(name: str, size: int) -> list[str]:
    """What the numbers of a list are called, if they have no names of their own."""
    return [name] if size == 1 else [f"{name}[{place}]" for place in range(size)]


def reason(error: Exception) -> str:
    """A library's complaint, short enough for a message."""
    return f"{type(error).__name__}: {error}".partition("\n")[0][:200]
