"""When a condition's rounds open, and how much they ask."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

from pbrl.labellers import labeller_of
from pbrl.settings import Settings

# Training cannot start without a label, and pairs that need clips cannot be made on the spot. So a
# first round has these in reserve, which are asked if no other pair gives a label.
RESERVE_PAIRS = 5

_SHARE_WITH_ROUNDS = 2 / 3  # In the rest of the training, the policy settles on the last reward.
_SHARE_WITH_ROUNDS_OFFLINE = 1 / 10  # There the pairs do not wait for a better policy.

# Given `rounds.pairs`, a round's step and the run's steps, how many pairs that round asks.
Schedule = Callable[[int, int, int], int]

SCHEDULES: dict[str, Schedule] = {
    "constant": lambda pairs, step, steps: pairs,
    # B-Pref's two, rounded down as in its code.
    "decay": lambda pairs, step, steps: pairs * (steps - step) // steps,
    "increase": lambda pairs, step, steps: pairs * steps // (steps - step + 1),
}


class Window(NamedTuple):
    """The end of the replay from which pairs are cut."""

    episodes: int
    least_rows: int  # It reaches back further, should those episodes be very short.


class Interval(NamedTuple):
    """The training from one checkpoint to the next, and what happens just before it."""

    start: int
    end: int
    opens: int | None  # The round whose pairs are chosen, counted from 1.
    due: list[int]  # The rounds whose labels are fitted. With `rounds.lag` they opened earlier.


def intervals(settings: Settings) -> Iterator[Interval]:
    """A run after its exploration."""
    opening = {step: number for number, step in enumerate(round_steps(settings), 1)}
    due: dict[int, list[int]] = {}
    for number, step in enumerate(fitting_steps(settings), 1):
        due.setdefault(step, []).append(number)
    for start, end in pairwise(boundaries(settings)):
        yield Interval(start, end, opening.get(start), due.get(start, []))


def boundaries(settings: Settings) -> list[int]:
    """The steps at which exploration and each interval end."""
    steps = [step for stretch in stretches(settings) for step in stretch] + [settings.steps]
    if not (earlier := settings.earlier):
        return steps
    past = [step for step in boundaries(earlier.settings) if step <= earlier.step]
    return past + [step for step in steps if step > earlier.step]


def stretches(settings: Settings) -> Iterator[range]:
    """From each round or fit to the next, or to the end: the steps at which intervals start."""
    marks = sorted(
        {settings.explored, *round_steps(settings), *fitting_steps(settings), settings.steps}
    )
    return (range(start, end, settings.checkpoint_steps) for start, end in pairwise(marks))


def round_sizes(settings: Settings) -> tuple[int, ...]:
    """How many pairs each round asks. A budget that outlasts the run is left unspent."""
    rounds, earlier = settings.rounds, settings.earlier
    if not labeller_of(settings).gives_labels:
        return ()
    if not isinstance(rounds.schedule, str):
        return rounds.schedule
    past = round_sizes(earlier.settings)[: earlier.rounds] if earlier else ()
    spent = len(past) * rounds.pairs if rounds.schedule == "constant" else sum(past)
    budget = rounds.count * rounds.pairs - spent
    return past + _spend(rounds.schedule, budget, rounds.pairs, openings(settings), settings.steps)


@lru_cache(maxsize=1024)  # It is asked for at every stage of a plan.
def _spend(schedule: str, left: int, pairs: int, opening: range, steps: int) -> tuple[int, ...]:
    """Each round asks at least one pair, and the last only what is left of the budget."""
    sizes = []
    for step in opening:
        if left <= 0:
            break
        sizes.append(min(left, max(1, SCHEDULES[schedule](pairs, step, steps))))
        left -= sizes[-1]
    return tuple(sizes)


def openings(settings: Settings) -> range:
    """The steps at which a round could open, after any under earlier settings."""
    first = settings.earlier.step if settings.earlier else settings.explored
    if past := _earlier_round_steps(settings):
        first = max(first, past[-1] + settings.rounds.every)
    return range(first, settings.steps, settings.rounds.every)


def round_steps(settings: Settings) -> Sequence[int]:
    """The steps at which rounds open. The first does when exploration ends."""
    past, free = _earlier_round_steps(settings), openings(settings)
    count = len(round_sizes(settings)) - len(past)
    own = range(free.start, free.start + count * free.step, free.step)
    return (*past, *own) if past else own


def fitting_steps(settings: Settings) -> Sequence[int]:
    """The step at which each round's labels take effect: `rounds.lag` intervals after it opens.

    The first round has no lag, since there is no reward to train on before it.
    """
    steps, lag = round_steps(settings), settings.rounds.lag
    if not lag:
        return steps
    due = [step + lag * settings.of_round(n).rounds.every for n, step in enumerate(steps[1:], 2)]
    return list(accumulate([*steps[:1], *due], max))  # A fork may have shortened the interval.


def spread_interval(settings: Settings) -> int:
    """The `rounds.every` that spreads the rounds over the run.

    A round ends the episode, so it is a whole number of episodes where there is room for that.
    """
    rounds, explored = settings.rounds, settings.explored
    share = _SHARE_WITH_ROUNDS_OFFLINE if settings.data else _SHARE_WITH_ROUNDS
    latest = explored + share * (settings.steps - explored)
    budget = rounds.count * rounds.pairs if isinstance(rounds.schedule, str) else 0

    def tried(every: int) -> Settings:  # With a labeller, so that all conditions agree.
        return replace(settings, labeller="oracle", rounds=replace(rounds, every=every))

    def is_too_long(every: int) -> bool:
        asked = sum(round_sizes(tried(every)))
        return asked < budget or fitting_steps(tried(every))[-1] > latest

    units = (100, 1) if settings.data else (settings.whole_episodes(), settings.action_repeat)
    if len(round_sizes(tried(units[-1]))) > 1:
        for unit in units:
            multiples = range(unit, settings.steps, unit)
            if count := bisect_left(multiples, True, key=is_too_long):
                return multiples[count - 1]
    return 1 if settings.data else rounds.every


def _earlier_round_steps(settings: Settings) -> Sequence[int]:
    earlier = settings.earlier
    return round_steps(earlier.settings)[: earlier.rounds] if earlier else ()


def fits_without_asking(settings: Settings) -> bool:
    """Whether `start.labels` are fitted when exploration ends, although no round opens there."""
    has_given_labels = bool(settings.start.labels) and labeller_of(settings).gives_labels
    return has_given_labels and settings.explored not in round_steps(settings)


def pairs_asked(settings: Settings, number: int) -> int:
    """How many pairs a round asks, without any reserve. Rounds count from 1.

    A round of judging has a negative number, and is the only one that its settings have.
    """
    return round_sizes(settings)[0 if number < 0 else number - 1]


def pairs_in_round(settings: Settings, number: int) -> int:
    """How many pairs are prepared for a round, with any reserve. Rounds count from 1."""
    if number == 1 and labeller_of(settings.of_round(1)).needs_clips:
        return pairs_asked(settings, number) + RESERVE_PAIRS
    return pairs_asked(settings, number)


def recent_window(settings: Settings) -> Window:
    """Where a condition's pairs come from.

    The latest episode of each copy of the environment may have only just begun, so those count as
    one.
    """
    episodes = settings.rounds.recent_episodes
    least_rows = max(2, episodes) * settings.agent_steps(settings.rounds.segment_steps)
    return Window(episodes + settings.rollout.envs - 1, least_rows)


def keeps_policy(settings: Settings, step: int) -> bool:
    """Whether the policy of this step stays in the store: it does at each round and at the end."""
    return step in (settings.explored, settings.steps) or step in round_steps(settings)
