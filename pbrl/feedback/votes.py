"""Votes as arrays, and the rules that find each pair's most likely answer."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

CHOICES = ("left", "right", "equal", "cannot_tell")
LEFT, RIGHT, EQUAL, CANNOT_TELL = range(4)
TIED, UNVOTED = 4, 5  # What else a plurality can be.

_EM_STEPS = 50
# Imagined votes of each annotator, by true answer and answer given. They keep one with few real
# votes from being taken for perfect or for perverse.
_PRIOR_VOTES = 0.5 + 2 * np.eye(4)


class CastVote(NamedTuple):
    """One annotator's answer to one question."""

    pair: int
    annotator: str
    choice: str


@dataclass(frozen=True)
class Votes:
    """The votes on `pairs` questions."""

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
    def annotators(self) -> int:
        """How many have voted."""
        return int(self.annotator.max(initial=-1)) + 1

    def counts(self) -> np.ndarray:
        """(pairs, choices): how many votes each answer has."""
        size = len(self.choices)
        cells = size * self.pair + self.choice
        return np.bincount(cells, minlength=size * self.pairs).reshape(-1, size)


def mirrored(choice: str) -> str:
    """The same answer about the pair with its sides swapped."""
    return {"left": "right", "right": "left"}.get(choice, choice)


def plurality(counts: np.ndarray) -> np.ndarray:
    """Each pair's most-voted answer, or TIED, or UNVOTED."""
    most = counts.max(1, keepdims=True)
    shared = (counts == most).sum(1) > 1
    return np.select([most[:, 0] == 0, shared], [UNVOTED, TIED], counts.argmax(1))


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
