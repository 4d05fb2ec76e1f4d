"""When a condition's rounds open, and how much they ask."""

from typing import NamedTuple

from pbrl.labellers import labeller_of
from pbrl.settings import Settings

# Training cannot start without a label, and pairs that need clips cannot be made on the spot. So a
# first round has these in reserve, which are asked if no other pair gives a label.
RESERVE_PAIRS = 5


class Window(NamedTuple):
    """The end of the replay from which pairs are cut."""

    episodes: int
    least_rows: int  # It reaches back further, should those episodes be very short.


def round_steps(settings: Settings) -> range:
    """The steps at which rounds open. The first does when exploration ends."""
    count = settings.rounds.count if labeller_of(settings).gives_labels else 0
    first = settings.explore.steps
    return range(first, first + count * settings.rounds.every, settings.rounds.every)


def pairs_in_round(settings: Settings, number: int) -> int:
    """How many pairs are prepared for a round, with any reserve. Rounds count from 1."""
    if number == 1 and labeller_of(settings).is_waited_for:
        return settings.rounds.pairs + RESERVE_PAIRS
    return settings.rounds.pairs


def recent_window(settings: Settings) -> Window:
    """Where a condition's pairs come from."""
    episodes = settings.rounds.recent_episodes
    return Window(episodes, max(2, episodes) * settings.decisions(settings.rounds.segment_steps))


def keeps_policy(settings: Settings, step: int) -> bool:
    """Whether the policy of this step stays in the store: it does at each round and at the end."""
    return step in (settings.explore.steps, settings.steps) or step in round_steps(settings)
