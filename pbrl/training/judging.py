"""Judging: blind comparisons of policies, which say how good each is where no reward can.

An *entrant* is a condition at one step of its training. It has a policy for each of its runs.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, islice

import numpy as np

from pbrl.data.pairs import Pairs
from pbrl.data.pictures import flat
from pbrl.data.transitions import Transitions
from pbrl.envs.clips import cut_scene
from pbrl.envs.scenes import Scene
from pbrl.labellers import labeller_of
from pbrl.labellers.base import RoundSetup
from pbrl.training.asking import Answered

Play = Callable[[int], Transitions]  # Gives a policy's episode from the start with this number.


def draw_matches(
    entrants: Sequence[Sequence[int]],
    new: Collection[int],
    count: int,
    generator: np.random.Generator,
) -> np.ndarray:
    """(count, 2): the policies that meet, in a random order and on random sides.

    Each two entrants meet about equally often, and an entrant's policies take turns. If some
    policies are `new`, every match has one of those, and an entrant that has any shows only them.
    """
    fresh = [[policy for policy in each if policy in new] for each in entrants]
    turns = [
        cycle(generator.permutation(own or every))
        for own, every in zip(fresh, entrants, strict=True)
    ]
    meetings = (
        two
        for two in _round_robins(len(entrants), generator)
        if not new or any(fresh[entrant] for entrant in two)
    )
    matches = np.array([[next(turns[each]) for each in two] for two in islice(meetings, count)])
    return generator.permuted(generator.permutation(matches), axis=1)


def _round_robins(entrants: int, generator: np.random.Generator) -> Iterator[tuple[int, int]]:
    """Without end. Neighbours in a random ring meet first, so that few matches connect them all."""
    while True:
        ring = generator.permutation(entrants)
        for gap in range(1, entrants // 2 + 1):
            for place in range(entrants if 2 * gap < entrants else gap):
                yield ring[place], ring[(place + gap) % entrants]


def play_match(
    task: str,
    sides: Sequence[Play],
    starts: Sequence[int],
    length: int,
    generator: np.random.Generator,
) -> tuple[Pairs, list[Scene]]:
    """One pair and its scenes: the same random `length` rows of both policies' episodes.

    An episode that has ended rests, so the stretch is drawn from the whole of the longer one, but
    it never passes a time limit. Both begin from the first of `starts`, and go on to the others
    only if a time limit comes before `length`.
    """
    episodes = [_at_least(length, map(play, starts)) for play in sides]
    limits = [len(rows) for rows in episodes if not rows.terminal[-1]]
    end = min(limits, default=max(length, *map(len, episodes)))
    first = int(generator.integers(end - length + 1))
    shown = np.arange(first, first + length)
    parts = [rows.with_rests()[np.minimum(shown, len(rows))] for rows in episodes]
    columns = ("observation", "action", "true_reward")
    pair = Pairs(
        np.full((1, 2), first),
        *(flat(np.stack([getattr(part, name) for part in parts]))[None] for name in columns),
    )
    return pair, [_scene(task, rows, first, length) for rows in episodes]


def _at_least(length: int, episodes: Iterator[Transitions]) -> Transitions:
    rows = next(episodes)
    while len(rows) < length and not rows.terminal[-1]:
        rows = Transitions.join([rows, next(episodes).shifted(len(rows))])
    return rows


def _scene(task: str, rows: Transitions, first: int, length: int) -> Scene:
    """It may begin in the rest, which is reached through the episode's last row."""
    before = max(0, first - len(rows) + 1)
    return cut_scene(task, rows, first - before, before + length).showing(slice(before, None))


def compare_ratings(pairs: Pairs, setup: RoundSetup) -> Answered:
    """For a teacher that can only rate: it rates each side, and the higher rating wins."""

    def frames(side: int, pair: int, count: int) -> np.ndarray:
        return setup.frames(pair, count)[[side]]

    rater = replace(setup.settings, feedback="rating")
    left, right = (
        labeller_of(rater)
        .answer(
            Pairs(*(column[:, [side]] for column in vars(pairs).values())),
            replace(setup, settings=rater, frames=partial(frames, side)),
        )
        .labels
        for side in (0, 1)
    )
    return Answered(pairs, 0.5 + 0.5 * np.sign(left - right), len(pairs))
