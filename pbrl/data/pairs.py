"""Pairs of segments, cut from the replay.

A segment that meets a true end spends its remaining steps in the episode's *rest*. So segments are
all equally long, and their labels say whether ending is better than going on.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from pbrl.data.pictures import flat
from pbrl.data.transitions import Transitions

_NEVER = np.iinfo(np.int64).max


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
        inside, steps = segment_rows(rows, starts, length), rows.with_rests()
        return Pairs(
            rows.row[starts],
            flat(steps.observation[inside]),
            steps.action[inside],
            steps.true_reward[inside],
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


def segment_rows(rows: Transitions, starts: np.ndarray, length: int) -> np.ndarray:
    """(*starts.shape, length): the index of each step of each segment in `rows.with_rests()`."""
    stop, rest = _next_rest(rows, starts)
    inside = starts[..., None] + np.arange(length)
    return np.where(inside < stop[..., None], inside, rest[..., None])


def segment_sums(
    rewards: np.ndarray, rows: Transitions, starts: np.ndarray, length: int
) -> np.ndarray:
    """(members, *starts.shape), in no more memory than that takes.

    `rewards` has each member's for `rows.with_rests()`.
    """
    stop, rest = _next_rest(rows, starts)
    stop = np.minimum(stop, starts + length)
    running = np.pad(rewards.cumsum(1, dtype=np.float64), ((0, 0), (1, 0)))
    sums: np.ndarray = running[:, stop] - running[:, starts]
    resting = starts + length - stop
    sums[:, resting > 0] += rewards[:, rest[resting > 0]] * resting[resting > 0]
    return sums


def _next_rest(rows: Transitions, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each start: the index after the next true end, and that of its rest in `with_rests`."""
    stops = np.append(np.flatnonzero(rows.terminal) + 1, _NEVER)
    ends_before = np.searchsorted(stops, starts, side="right")
    return stops[ends_before], len(rows) + ends_before


def segment_starts(rows: Transitions, length: int) -> np.ndarray:
    """The indices at which a segment lies within one episode and its rest.

    Where time limits make most episodes too short for that, segments run on into the next one.
    """
    starts = np.arange(len(rows))
    last = np.minimum(starts + length, _next_rest(rows, starts)[0]) - 1
    valid: np.ndarray = starts[last < len(rows)]
    within = valid[rows.episode[valid] == rows.episode[last[valid]]]
    if len(within) > 1 and 2 * np.isin(rows.episode, rows.episode[within]).sum() >= len(rows):
        valid = within
    if len(valid) < 2:
        raise ValueError(
            f"the recent episodes hold fewer than two segments of {length} agent steps; "
            "lower rounds.segment_steps or raise rounds.recent_episodes"
        )
    return valid


def random_starts(
    rows: Transitions,
    count: int,
    length: int,
    generator: np.random.Generator,
    sides: int = 2,
    recency: float = 1,
) -> np.ndarray:
    """(count, sides) starts of segments. No segment meets itself.

    A segment's age, as a share of the oldest's, is a uniform number to the power of `recency`.
    """
    valid = segment_starts(rows, length)
    size = len(valid)
    left = generator.integers(size, size=count)
    right = (left + generator.integers(1, size, size=count)) % size
    left, right = (
        (size * (1 - (1 - (each + 0.5) / size) ** recency)).astype(int).clip(max=size - 1)
        for each in (left, right)
    )
    right = np.where(right == left, right - 1, right)
    return np.stack([valid[left], valid[right]][:sides], 1)
