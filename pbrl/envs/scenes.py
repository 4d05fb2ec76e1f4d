"""What it takes to draw a stretch of experience again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from pbrl.data.pairs import segment_rows
from pbrl.data.pictures import flat, newest
from pbrl.data.transitions import Transitions


def looks_alike(observation: np.ndarray, stored: np.ndarray) -> bool:
    """Whether a moment that is played again is near enough to the stored one to stand for it."""
    return np.allclose(flat(observation), newest(stored, observation), rtol=1e-3, atol=1e-3)


@dataclass(frozen=True)
class Scene:
    """A row for each agent step. Those before the first that is shown lead up to it."""

    begins: np.ndarray  # The environment is reset here.
    shown: np.ndarray
    episode_seed: np.ndarray
    pose: np.ndarray
    observation: np.ndarray
    action: np.ndarray

    @staticmethod
    def cut(rows: Transitions, start: int, length: int, *, from_poses: bool) -> "Scene":
        """The scene of one segment. Unless drawn from poses, it reaches back to the reset."""
        lead = 0 if from_poses else int(rows.row[start] - rows.episode[start])
        played = rows[start - lead : start + length]
        inside = segment_rows(played, np.array(lead), length)
        part = played.with_rests()[np.concatenate([np.arange(lead), inside])]
        return Scene(
            begins=np.diff(part.episode, prepend=-1) != 0,
            shown=np.arange(len(part)) >= lead,
            episode_seed=part.episode_seed,
            pose=part.pose,
            observation=part.observation,
            action=part.action,
        )

    @staticmethod
    def join(parts: Sequence["Scene"]) -> "Scene":
        """Several scenes as one table, for the store."""
        names = [field.name for field in fields(Scene)]
        return Scene(*(np.concatenate([getattr(p, name) for p in parts]) for name in names))

    def split(self, length: int) -> Iterator["Scene"]:
        """The scenes that were joined, each of which shows `length` rows."""
        start = 0
        for stop in np.flatnonzero(self.shown)[length - 1 :: length] + 1:
            yield Scene(*(column[start:stop] for column in vars(self).values()))
            start = stop

    def showing(self, frames: slice) -> "Scene":
        """The same scene, with only a slice of its frames shown."""
        shown = np.zeros_like(self.shown)
        shown[np.flatnonzero(self.shown)[frames]] = True
        return replace(self, shown=shown)
