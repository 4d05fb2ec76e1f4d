"""A file's arms by name, with what `--actions` and `--state-weights` add to them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from unicodedata import normalize

import numpy as np

from orchestrator.bandit.files import Arm
from orchestrator.errors import BadInput, did_you_mean, quoted
from pbrl.bandit.data import Arms

MOST_ARMS = 1_000_000
_MOST_NAMED = 5

_WEIGHT = re.compile(
    r"\s*([^=]+?)\s*=\s*(\d*[.,]?\d+(?:e-?\d{1,2})?)\s*(?:[,;]|$)", re.I | re.ASCII
)


def listed(actions: str | None) -> list[str] | None:
    if actions is None:
        return None
    if not (names := [name.strip() for name in actions.split(",") if name.strip()]):
        raise BadInput("--actions: expected names, as in a0,a1")
    return list(dict.fromkeys(names))


def some(names: Iterable[str]) -> str:
    """For a warning, which must not run to pages."""
    every = list(names)
    more = len(every) - _MOST_NAMED
    return ", ".join(every[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


class Naming:
    """Arms are put in the order of their names, so that the order of rows changes nothing."""

    def __init__(
        self,
        seen: Sequence[Arm],
        answers: np.ndarray,  # How many are about each of those.
        actions: Sequence[str] | None,
        weights: str | None,
    ) -> None:
        totals: Counter[str] = Counter()
        for (state, _), count in zip(seen, answers.tolist(), strict=True):
            totals[state] += count
        given = totals if weights is None else _weights(weights, totals, closed=not actions)
        self.states, self._open = sorted(given), not actions
        if (size := len(self.states) * len(actions) if actions else len(seen)) > MOST_ARMS:
            raise BadInput(f"{size:,} pairs of state and action; the limit is {MOST_ARMS:,}")
        self.names = [(s, a) for s in self.states for a in actions] if actions else sorted(seen)
        numbers = {arm: number for number, arm in enumerate(self.names)}
        self.renumbered = np.array([numbers[arm] for arm in seen])
        state_of = {state: number for number, state in enumerate(self.states)}
        rho = np.array([given[state] for state in self.states], float)
        self.arms = Arms(np.array([state_of[state] for state, _ in self.names]), rho / rho.sum())

    def policy(self, policy: np.ndarray) -> dict[str, str]:
        return dict(self.names[arm] for arm in policy.tolist())

    def each_arm(self, **columns: np.ndarray) -> list[dict[str, Any]]:
        """NaN becomes None."""
        values = zip(*(np.ma.masked_invalid(c).tolist() for c in columns.values()), strict=True)
        return [
            {"state": state, "action": action, **dict(zip(columns, row, strict=True))}
            for (state, action), row in zip(self.names, values, strict=True)
        ]

    def some_arms(self, chosen: np.ndarray) -> str:
        names = (self.names[arm] for arm in np.flatnonzero(chosen))
        return some(f"{quoted(action)} in {quoted(state)}" for state, action in names)

    def some_states(self, chosen: np.ndarray) -> str:
        return some(quoted(self.states[state]) for state in np.flatnonzero(chosen))

    def warnings(self) -> Iterator[str]:
        states_with = Counter(action for _, action in self.names)
        partly = [action for action, count in states_with.items() if count < len(self.states)]
        if self._open and partly and max(states_with.values()) > 1:
            yield (
                f"unseen in some states, and so taken not to exist there: "
                f"{some(map(quoted, partly))}. --actions gives every state the same actions"
            )
        for names in (self.states, states_with):
            alike = defaultdict(list)
            for name in names:
                alike[normalize("NFKC", name).casefold().rstrip(".")].append(quoted(name))
            if twins := [" and ".join(each) for each in alike.values() if len(each) > 1]:
                yield f"kept apart, though they look like one name: {some(twins)}"


def _weights(text: str, seen: Iterable[str], *, closed: bool) -> dict[str, float]:
    """`closed` says that a state without data would have no actions."""
    weights, place = dict[str, float](), 0
    while text[place:].strip() or not weights:
        if not (match := _WEIGHT.match(text, place)):
            raise BadInput(
                f"--state-weights: cannot read {quoted(text[place:])}; write s0=0.7,s1=0.3"
            )
        if match[1] in weights:
            raise BadInput(f"--state-weights: {quoted(match[1])} is given twice")
        weights[match[1]], place = float(match[2].replace(",", ".")), match.end()
    for state in sorted(weights.keys() - set(seen)) if closed else ():
        hint = did_you_mean(state, seen, "; for a state without data, name its --actions")
        raise BadInput(f"--state-weights: the file has no state {quoted(state)}{hint}")
    if missing := [quoted(state) for state in seen if state not in weights]:
        raise BadInput(f"--state-weights: none is given for {some(missing)}; 0 is allowed")
    if not 0 < sum(weights.values()) < 1e300:
        raise BadInput("--state-weights: at least one must be above 0, and none vast")
    return weights
