"""Whether a visitor works, waits or is done. `pages/endings.js` has the words for each state."""

from collections.abc import Callable
from typing import Literal, NamedTuple

LONGEST_PAID_WAIT_SECONDS = 600  # Nobody is paid for waiting, so past this they are sent back.


class Facts(NamedTuple):
    """All that a visitor's state depends on."""

    excluded: bool
    has_pairs: bool  # None go to one who is excluded, has their code, or has done their share.
    paid: bool  # They have come by a crowd's link.
    has_worked: bool  # In this study. An attention check is work, and so is an unused answer.
    wait_is_short: bool  # It is known, and ends within `LONGEST_PAID_WAIT_SECONDS` of its start.
    pairs_are_held: bool  # Others hold pairs that this visitor could answer.
    lacks_a_label: bool  # A first round is full, and none of its votes is usable.
    lacks_votes: bool  # Some open round does.
    more_rounds: bool  # Some have not opened yet.


class State(NamedTuple):
    """A row of the table."""

    name: str
    ending: Literal["done", "full", "excluded"] | None  # With one, no run waits for the visitor.
    holds: Callable[[Facts], bool]


# The first row that holds is the state. "completed" gives the code, and no other row does.
STATES = (
    State("excluded", "excluded", lambda facts: facts.excluded),
    State("working", None, lambda facts: facts.has_pairs),
    State("completed", "done", lambda facts: facts.paid and facts.has_worked),
    State("full", "full", lambda facts: facts.paid and not facts.wait_is_short),
    State("held", None, lambda facts: facts.pairs_are_held),
    State("stuck", None, lambda facts: facts.lacks_a_label),
    State("finished", "done", lambda facts: not facts.more_rounds),
    State("others", None, lambda facts: facts.lacks_votes),
    State("training", None, lambda _: True),
)


def state_of(facts: Facts) -> State:
    """Return the first row that holds."""
    return next(state for state in STATES if state.holds(facts))
