"""B-Pref's uniform query, and its two that ask where the reward model is unsure."""

from collections.abc import Iterator

import numpy as np

from pbrl.feedback import feedback_of
from pbrl.queries.base import Candidates, Difficulty, Query
from pbrl.settings import Settings


class Uniform(Query):
    """Takes the candidates as they come."""

    difficulty = Difficulty.TYPICAL

    def scores(self, candidates: Candidates, generator: np.random.Generator) -> np.ndarray:
        return np.zeros(len(candidates.starts))


class Disagreement(Query):
    """The standard deviation, over the members, of the answer that they expect."""

    def scores(self, candidates: Candidates, generator: np.random.Generator) -> np.ndarray:
        spread: np.ndarray = candidates.expected.std(0)
        return spread


class Entropy(Query):
    """The entropy, in nats, of the ensemble's mean win probability."""

    difficulty = Difficulty.TOSS_UP

    def problems(self, settings: Settings) -> Iterator[str]:
        if not feedback_of(settings).is_comparison:
            yield (
                "rounds.query: entropy is of a comparison; for ratings, use disagreement or uniform"
            )

    def scores(self, candidates: Candidates, generator: np.random.Generator) -> np.ndarray:
        win = candidates.expected.mean(0).clip(1e-12, 1 - 1e-12)
        nats: np.ndarray = -(win * np.log(win) + (1 - win) * np.log1p(-win))
        return nats
