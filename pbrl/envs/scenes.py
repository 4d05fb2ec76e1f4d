"""What it takes to draw a stretch of experience again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from pbrl.data.transitions import Transitions
from pbrl.envs.suite_tasks import TASKS


@dataclass(frozen=True)
class Scene:
    """A row for each decision. Those before the first that is shown lead up to it."""

    begins: np.ndarray  # The environment is reset here.
    shown: np.ndarray
    episode_seed: np.ndarray
    pose: np.ndarray
    observation: np.ndarray
    action: np.ndarray

    @staticmethod
    def cut(task: str, rows: Transitions, start: int, length: int) -> "Scene":
        """A suite's task is drawn from its poses. Any other is played from its episode's start."""
        lead = 0 if task in TASKS else int(rows.row[start] - rows.episode[start])
        part = rows[start - lead : start + length]
        begins, shown = np.diff(part.episode, prepend=-1) != 0, np.arange(len(part)) >= lead
        return Scene(begins, shown, part.episode_seed, part.pose, part.observation, part.action)

    @staticmethod
    def join(parts: Sequence["Scene"]) -> "Scene":
        names = [field.name for field in fields(Scene)]
        return Scene(*(np.concatenate([getattr(p, name) for p in parts]) for name in names))

    def split(self, length: int) -> Iterator["Scene"]:
        """The scenes that were joined, each of which shows `length` rows."""
        start = 0
        for stop in np.flatnonzero(self.shown)[length - 1 :: length] + 1:
            yield Scene(*(column[start:stop] for column in vars(self).values()))
            start = stop

    def showing(self, frames: slice) -> "Scene":
        shown = np.zeros_like(self.shown)
        shown[np.flatnonzero(self.shown)[frames]] = True
        return replace(self, shown=shown)
