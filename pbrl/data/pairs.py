"""Pairs of segments, cut from the replay."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from pbrl.data.transitions import Transitions


@dataclass(frozen=True)
class Pairs:
    """Axis 1 is the side: left, then right; a segment to be rated has a left side only.

    Pairs hold their data and outlive the replay.
    """

    row: np.ndarray  # (pairs, 2), where each segment begins in the replay
    observation: np.ndarray  # (pairs, 2, length, observation size)
    action: np.ndarray  # (pairs, 2, length, action size)
    true_reward: np.ndarray  # (pairs, 2, length)

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, chosen: np.ndarray) -> "Pairs":
        return Pairs(**{name: column[chosen] for name, column in vars(self).items()})

    @property
    def true_returns(self) -> np.ndarray:
        """(pairs, sides): what each segment earned."""
        returns: np.ndarray = self.true_reward.sum(-1)
        return returns

    @staticmethod
    def join(parts: Sequence["Pairs"]) -> "Pairs":
        """The pairs of all the parts, in order."""
        names = [field.name for field in fields(Pairs)]
        return Pairs(*(np.concatenate([getattr(p, name) for p in parts]) for name in names))

    @staticmethod
    def cut(rows: Transitions, starts: np.ndarray, length: int) -> "Pairs":
        """The pairs whose segments begin at the indices `starts`, (pairs, 2), of `rows`."""
        inside = starts[..., None] + np.arange(length)
        return Pairs(
            rows.row[starts],
            rows.observation[inside],
            rows.action[inside],
            rows.true_reward[inside],
        )


@dataclass(frozen=True)
class LabelledPairs:
    """What a reward model is fitted to. A pair keeps its place as later rounds add to it."""

    pairs: Pairs
    label: np.ndarray  # (pairs,): the probability that left is better, or the rating
    round: np.ndarray  # (pairs,): the round that asked, from 1; 0 for `start.labels`

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, chosen: np.ndarray) -> "LabelledPairs":
        return LabelledPairs(self.pairs[chosen], self.label[chosen], self.round[chosen])

    @staticmethod
    def join(parts: Sequence["LabelledPairs"]) -> "LabelledPairs":
        """The labels of all the parts, in order."""
        return LabelledPairs(
            Pairs.join([part.pairs for part in parts]),
            np.concatenate([part.label for part in parts]),
            np.concatenate([part.round for part in parts]),
        )


def segment_starts(rows: Transitions, length: int) -> np.ndarray:
    """The indices at which a segment lies within one episode.

    Where most rows are in episodes too short for that, segments run on into the next episode.
    """
    valid = np.arange(len(rows) - length + 1)
    lengths = np.unique(rows.episode, return_counts=True)[1]
    within = valid[rows.episode[valid] == rows.episode[valid + length - 1]]
    if len(within) > 1 and 2 * lengths[lengths >= length].sum() >= len(rows):
        valid = within
    if len(valid) < 2:
        raise ValueError(
            f"the recent episodes hold fewer than two segments of {length} decisions; "
            "lower rounds.segment_steps or raise rounds.recent_episodes"
        )
    return valid


def random_starts(
    rows: Transitions, count: int, length: int, generator: np.random.Generator, sides: int = 2
) -> np.ndarray:
    """(count, sides) starts of segments. No segment meets itself."""
    valid = segment_starts(rows, length)
    left = generator.integers(len(valid), size=count)
    right = (left + generator.integers(1, len(valid), size=count)) % len(valid)
    return np.stack([valid[left], valid[right]][:sides], 1)
