"""The interface of a labeller."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from pbrl.compute.streams import Streams
from pbrl.data.pairs import Pairs
from pbrl.data.transitions import Transitions
from pbrl.feedback.votes import CastVote
from pbrl.settings import Settings


@dataclass(frozen=True)
class RoundSetup:
    """What a labeller may know of the round in which it is asked."""

    settings: Settings
    generator: np.random.Generator  # Of this round.
    streams_in: Callable[[str], Streams]  # The run's streams in a scope, the same in each round.
    last_episodes: Callable[[int], Transitions]  # So many of the replay's latest.
    number: int = 1  # Of the round, counted from 1.


@dataclass(frozen=True)
class Answers:
    """What a labeller says of some pairs."""

    labels: np.ndarray  # (pairs,), with NaN where it gives none
    votes: Sequence[CastVote] = ()  # Those behind the labels, if it gives votes.


class Labeller(Protocol):
    """Who or what answers a round's questions. The defaults are those of a synthetic teacher."""

    gives_labels: bool = True  # Otherwise there are no rounds.
    gives_votes: bool = False  # Its labels are aggregated from votes, which are stored.
    is_simulated: bool = False  # Its votes stand in for people's, and reports must say so.
    is_waited_for: bool = False  # Its votes reach the store from outside, and a run waits for them.
    needs_clips: bool = False
    needs_task_reward: bool = True
    remedy: str = "let it answer more"  # For when it has answered none of a first round.

    def can_give(self, feedback: str) -> bool:
        """Whether it can answer in this kind of feedback."""
        return True

    def problems(self, settings: Settings) -> Iterator[str]:
        """The settings that cannot go with it, each with its key first."""
        return iter(())

    def answer(self, pairs: Pairs, setup: RoundSetup) -> Answers:
        """Its answers. One that is waited for, or gives no labels, is never asked."""
        raise TypeError(f"{type(self).__name__} does not answer when asked")
