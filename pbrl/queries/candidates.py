"""The random pairs that a query scores, and the choice among them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pbrl.data.pairs import Pairs, random_starts, segment_rows, segment_sums
from pbrl.data.pictures import flat
from pbrl.data.transitions import Transitions
from pbrl.feedback import feedback_of
from pbrl.plugins import metrics
from pbrl.settings import Settings

_SPARES = 4  # For each question, to take the place of any repeats.


def _nothing() -> None:
    return None


@dataclass(frozen=True)
class Candidates:
    """The `segments` that a query is given. What it does not read is never loaded or copied."""

    rows: Transitions  # The recent episodes, without their true rewards.
    starts: np.ndarray  # (pairs, sides): where in `rows` each segment begins
    settings: Settings
    wanted: int = 1  # How many of them will be asked.
    # Reads the observations of the pairs that have labels, in parts that fit into memory.
    labelled: Callable[[], Iterable[np.ndarray]] = tuple
    read_agent: Callable[[], Any] = _nothing
    read_learner: Callable[[], Any] = _nothing

    frames = None
    log = staticmethod(metrics.log)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, chosen: np.ndarray) -> "Candidates":
        return replace(self, starts=self.starts[chosen])

    @property
    def length(self) -> int:
        """The agent's steps in a segment."""
        return self.settings.agent_steps(self.settings.rounds.segment_steps)

    @cached_property
    def observation(self) -> np.ndarray:
        """(pairs, sides, length, size)"""
        return flat(self.of_steps(self.rows.with_rests().observation))

    @cached_property
    def action(self) -> np.ndarray:
        """(pairs, sides, length, size): scaled into [-1, 1], or one-hot."""
        return self.of_steps(self.rows.with_rests().action)

    @cached_property
    def agent(self) -> Any:
        """A copy of the agent, as it is when the round opens."""
        return self.read_agent()

    @cached_property
    def learner(self) -> Any:
        """The same of the reward learner."""
        return self.read_learner()

    def of_steps(self, values: np.ndarray) -> np.ndarray:
        """From a value for each of `rows.with_rests()` to (pairs, sides, length, ...)."""
        cut: np.ndarray = values[segment_rows(self.rows, self.starts, self.length)]
        return cut

    def predicted(self, rewards: np.ndarray, *, summed: bool) -> np.ndarray:
        """From each member's rewards for those steps to (members, pairs, sides, length).

        If they are `summed` over each segment, that last axis has one entry, which saves memory.
        """
        if summed:
            return segment_sums(rewards, self.rows, self.starts, self.length)[..., None]
        return np.moveaxis(self.of_steps(rewards.T), -1, 0)

    def with_favourites(self, rewards: np.ndarray, generator: np.random.Generator) -> "Candidates":
        """With the share `rounds.optimism` of the sides replaced by some member's favourites.

        Random pairs seldom show the best that the agent has done, and that is where its policy is
        heading. A favourite's rank is log-uniform, so that the top is met at every scale.
        """
        pool, shape = self.starts.flatten(), self.starts.shape
        ranked = np.argsort(-segment_sums(rewards, self.rows, pool, self.length), kind="stable")
        members = generator.integers(len(rewards), size=shape)
        ranks = (len(pool) ** generator.random(shape)).astype(int) - 1
        is_replaced = generator.random(shape) < self.settings.rounds.optimism
        starts = np.where(is_replaced, pool[ranked[members, ranks]], self.starts)
        meets_itself = (starts[:, 1:] == starts[:, :1]).any(1, keepdims=True)
        return replace(self, starts=np.where(meets_itself, self.starts, starts))

    def expected_answers(self, predicted: np.ndarray) -> np.ndarray:
        """(members, pairs): each member's probability that left wins, or its mean reward."""
        return feedback_of(self.settings).expected_answers(predicted.sum(-1), self.length)


def sample_starts(
    rows: Transitions, count: int, settings: Settings, generator: np.random.Generator
) -> np.ndarray:
    """(count, sides): where random segments begin."""
    length = settings.agent_steps(settings.rounds.segment_steps)
    sides = feedback_of(settings).sides
    return random_starts(rows, count, length, generator, sides, settings.rounds.recency)


def first_pairs(
    rows: Transitions, starts: np.ndarray, count: int, settings: Settings, *, distinct: bool
) -> Pairs:
    """The first `count` of the pairs that begin at `starts`.

    With `distinct`, no question comes twice while there are others, as suits those who watch clips.
    """
    if distinct:
        is_repeat = np.ones(len(starts), bool)
        is_repeat[np.unique(np.sort(starts, 1), axis=0, return_index=True)[1]] = False
        starts = np.concatenate([starts[~is_repeat], starts[is_repeat]])
    return Pairs.cut(rows, starts[:count], settings.agent_steps(settings.rounds.segment_steps))


def random_pairs(
    rows: Transitions,
    count: int,
    settings: Settings,
    generator: np.random.Generator,
    *,
    distinct: bool = False,
) -> Pairs:
    """Random pairs from `rows`, for which no reward model is needed."""
    starts = sample_starts(rows, count, settings, generator)
    if distinct:
        starts = np.concatenate([starts, sample_starts(rows, _SPARES * count, settings, generator)])
    return first_pairs(rows, starts, count, settings, distinct=distinct)
