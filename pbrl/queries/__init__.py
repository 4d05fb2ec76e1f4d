"""When rounds open, and which pairs they ask about.

To add a query, write a `plugins.Query`, as a user would, and put it in `QUERIES`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from pbrl.feedback import feedback_of
from pbrl.plugins import Part
from pbrl.queries.candidates import Candidates
from pbrl.settings import Settings


class Difficulty(Enum):
    """How hard a query's pairs are for a sound reward model."""

    TYPICAL = auto()
    HARD = auto()
    TOSS_UP = auto()
    INFORMATIVE = auto()  # Hard, and close to toss-ups for a learner that has a posterior.


@dataclass(frozen=True)
class QueryKind:
    """An entry in the table of queries."""

    path: str  # Of its function.
    difficulty: Difficulty = Difficulty.HARD
    needs_comparison: bool = False
    needs_only_sums: bool = True  # Of the predicted rewards over each segment.

    def problems(self, settings: Settings) -> Iterator[str]:
        """The settings that cannot go with it, each with its key first."""
        if self.needs_comparison and not feedback_of(settings).is_comparison:
            yield (
                "rounds.query: entropy is of a comparison; for ratings, use disagreement or uniform"
            )

    def scores(
        self, candidates: Candidates, rewards: np.ndarray, generator: np.random.Generator
    ) -> np.ndarray:
        """(candidates,), given each member's rewards for `candidates.rows.with_rests()`."""
        predicted = candidates.predicted(rewards, summed=self.needs_only_sums)
        part = Part("rounds.query", candidates.settings, self.path)
        return part.number_for_each(len(candidates), candidates, predicted, generator)


QUERIES = {
    "uniform": QueryKind("pbrl.queries.uncertainty:uniform", Difficulty.TYPICAL),
    "disagreement": QueryKind("pbrl.queries.uncertainty:disagreement"),
    "entropy": QueryKind("pbrl.queries.uncertainty:entropy", Difficulty.TOSS_UP, True),
    "information": QueryKind("pbrl.queries.uncertainty:information", Difficulty.INFORMATIVE),
    "k-centre": QueryKind("pbrl.queries.coverage:k_centre", Difficulty.TYPICAL),
    "k-centre-disagreement": QueryKind("pbrl.queries.coverage:k_centre_disagreement"),
    "k-centre-entropy": QueryKind(
        "pbrl.queries.coverage:k_centre_entropy", Difficulty.TOSS_UP, True
    ),
}


def query_of(settings: Settings) -> QueryKind:
    """A condition's query: one of ours by name, or else the user's by import path."""
    name = settings.rounds.query
    return QUERIES.get(name) or QueryKind(name, needs_only_sums=False)
