"""Consecutive rows of experience, one for each agent step."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np


@dataclass(frozen=True)
class Transitions:
    """A table with a column in each field. Indexing it picks rows."""

    row: np.ndarray  # (n,) int64, counted from the start of the run
    episode: np.ndarray  # (n,) int64, the row on which the episode began
    episode_seed: np.ndarray  # (n,) int64
    observation: np.ndarray  # (n, observation size) float32; with pictures, see `pictures.flat`
    action: np.ndarray  # (n, action size) float32
    next_observation: np.ndarray
    true_reward: np.ndarray  # (n,) float64, NaN if the task has none
    terminal: np.ndarray  # (n,) bool: the task ended. A time limit is not terminal.
    truncated: np.ndarray  # (n,) bool: a time limit, ours or the task's, ended the episode.
    pose: np.ndarray  # (n, joint positions) float64

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, rows: slice | np.ndarray) -> "Transitions":
        return Transitions(**{name: column[rows] for name, column in vars(self).items()})

    @staticmethod
    def join(parts: Sequence["Transitions"]) -> "Transitions":
        """The rows of all the parts, in order."""
        names = [field.name for field in fields(Transitions)]
        return Transitions(*(np.concatenate([getattr(p, name) for p in parts]) for name in names))

    @staticmethod
    def of_episodes(
        *, terminal: np.ndarray, truncated: np.ndarray, **rest: np.ndarray
    ) -> "Transitions":
        """Rows from elsewhere, which have no seeds or poses. They are counted from 0."""
        row = np.arange(len(terminal))
        begins = np.roll(terminal | truncated, 1)
        return Transitions(
            row=row,
            episode=np.maximum.accumulate(np.where(begins, row, 0)),
            episode_seed=np.zeros_like(row),
            terminal=terminal,
            truncated=truncated,
            pose=np.zeros((len(row), 0)),
            **rest,
        )

    def in_order(self) -> "Transitions":
        """Sorted by their numbers, so that each episode lies in one piece."""
        return self[np.argsort(self.row, kind="stable")]

    def shifted(self, rows: int) -> "Transitions":
        """The same, as if that many more rows had come before."""
        return replace(self, row=self.row + rows, episode=self.episode + rows)

    def unrewarded(self) -> "Transitions":
        """The same with NaN for the true reward, which no learner or query may see."""
        return replace(self, true_reward=np.full(len(self), np.nan))

    def rests(self) -> "Transitions":
        """A row for each true end: the episode stays in its last observation, and earns nothing.

        The last action is held, since that is one which the task takes and the policy chooses.
        """
        ends = self[self.terminal]
        nothing = np.where(np.isnan(ends.true_reward), np.nan, 0.0)
        return replace(ends, observation=ends.next_observation, true_reward=nothing)

    def with_rests(self) -> "Transitions":
        """These rows and then their `rests`, which is all that a segment can be made of."""
        return Transitions.join([self, self.rests()]) if self.terminal.any() else self

    def places(self, rows: np.ndarray) -> np.ndarray:
        """The index in this table of each row with these numbers."""
        order = np.argsort(self.row, kind="stable")
        return np.asarray(order[np.searchsorted(self.row, rows, sorter=order)])

    def random_episodes(
        self, count: int, least_rows: int, generator: np.random.Generator
    ) -> "Transitions":
        """`count` episodes in their order, or more where it takes more to reach `least_rows`."""
        episodes, lengths = np.unique(self.episode, return_counts=True)
        order = generator.permutation(len(episodes))
        count = max(count, int(np.searchsorted(lengths[order].cumsum(), least_rows)) + 1)
        return self[np.isin(self.episode, episodes[order[:count]])]

    def last_episodes(self, count: int, least_rows: int = 1) -> "Transitions":
        """The last `count` episodes, or more where it takes more to reach `least_rows`."""
        firsts = np.flatnonzero(np.diff(self.episode, prepend=-1))
        enough = firsts[firsts <= max(0, len(self) - least_rows)][-1]
        return self[min(firsts[-count:][0], enough) :]
