"""Votes, and the labels that they come to.

A label is the probability that left is preferred, or a mean rating, or NaN where there is none.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pbrl.settings import Aggregation, Settings

CHOICES = ("left", "right", "equal", "cannot_tell")
LEFT, RIGHT, EQUAL, CANNOT_TELL = range(4)
TIED, UNVOTED = 4, 5  # What else a plurality can be.

_EM_STEPS = 50
# Imagined votes of each annotator, by true answer and answer given. They keep one with few real
# votes from being taken for perfect or for perverse.
_PRIOR_VOTES = 0.5 + 2 * np.eye(4)


@dataclass(frozen=True)
class Votes:
    pairs: int
    pair: np.ndarray  # One entry for each vote, as in the next two.
    annotator: np.ndarray  # Numbered from 0.
    choice: np.ndarray  # An index into the next.
    choices: tuple[str, ...] = CHOICES

    @staticmethod
    def of(
        pairs: int, rows: Iterable[tuple[int, str, str]], choices: tuple[str, ...] = CHOICES
    ) -> "Votes":
        """From (pair, annotator, choice), sorted so that their order can change no last bit."""
        numbers: dict[str, int] = {}
        coded = [
            (pair, numbers.setdefault(annotator, len(numbers)), choices.index(choice))
            for pair, annotator, choice in sorted(rows)
        ]
        pair, annotator, choice = np.array(coded, np.int64).reshape(-1, 3).T
        return Votes(pairs, pair, annotator, choice, choices)

    @property
    def rated(self) -> bool:
        return "left" not in self.choices

    def ratings(self) -> np.ndarray:
        """Each vote's, and NaN for "cannot tell"."""
        return np.where(self.choice < len(self.choices) - 1, self.choice + 1.0, np.nan)

    @property
    def annotators(self) -> int:
        return int(self.annotator.max(initial=-1)) + 1

    def counts(self) -> np.ndarray:
        """(pairs, choices)"""
        size = len(self.choices)
        cells = size * self.pair + self.choice
        return np.bincount(cells, minlength=size * self.pairs).reshape(-1, size)


def choices(settings: Settings) -> tuple[str, ...]:
    levels = map(str, range(1, settings.rating.levels + 1))
    return (*levels, CHOICES[CANNOT_TELL]) if settings.rates else CHOICES


def mirrored(choice: str) -> str:
    """The same answer about the pair with its sides swapped."""
    return {"left": "right", "right": "left"}.get(choice, choice)


def plurality(counts: np.ndarray) -> np.ndarray:
    """Each pair's most-voted answer, or TIED, or UNVOTED."""
    most = counts.max(1, keepdims=True)
    shared = (counts == most).sum(1) > 1
    return np.select([most[:, 0] == 0, shared], [UNVOTED, TIED], counts.argmax(1))


def labels(votes: Votes, aggregation: Aggregation) -> np.ndarray:
    """Under each rule a pair is dropped only if "cannot tell" wins outright, or nobody voted."""
    if votes.rated:
        return _mean_ratings(votes.counts())
    weights = dawid_skene(votes) if aggregation == "dawid-skene" else votes.counts()
    answers = weights[:, :CANNOT_TELL]
    if aggregation == "plurality":
        winner = plurality(answers)
        found = np.select([winner == LEFT, winner == RIGHT], [1.0, 0.0], 0.5)
    else:
        found = (answers[:, LEFT] + answers[:, EQUAL] / 2) / answers.sum(1).clip(1e-300)
    if aggregation == "dawid-skene":  # A posterior is never exactly even, as a tie must be.
        found[plurality(answers) == EQUAL] = 0.5
    return np.where(np.isin(plurality(weights), (CANNOT_TELL, UNVOTED)), np.nan, found)


def _mean_ratings(counts: np.ndarray) -> np.ndarray:
    """Here "cannot tell" is up against all the ratings together."""
    told = counts[:, :-1].sum(1)
    means = counts[:, :-1] @ np.arange(1, counts.shape[1]) / told.clip(1)
    return np.where((told > 0) & (told >= counts[:, -1]), means, np.nan)


def dawid_skene(votes: Votes) -> np.ndarray:
    """(pairs, 4): how likely each answer is the true one (Dawid and Skene 1979); 0 if unvoted.

    Expectation-maximisation over each annotator's confusion matrix, from the vote shares.
    """
    counts = votes.counts()
    voted = counts.any(1, keepdims=True)
    belief: np.ndarray = counts / counts.sum(1, keepdims=True).clip(1)
    for _ in range(_EM_STEPS):
        confusion = np.tile(_PRIOR_VOTES, (votes.annotators, 1, 1))
        np.add.at(confusion.swapaxes(1, 2), (votes.annotator, votes.choice), belief[votes.pair])
        log_confusion = np.log(confusion / confusion.sum(2, keepdims=True))
        evidence = np.tile(np.log(belief.sum(0) + 1), (votes.pairs, 1))
        np.add.at(evidence, votes.pair, log_confusion[votes.annotator, :, votes.choice])
        odds = np.exp(evidence - evidence.max(1, keepdims=True))
        belief = voted * odds / odds.sum(1, keepdims=True)
    return belief
