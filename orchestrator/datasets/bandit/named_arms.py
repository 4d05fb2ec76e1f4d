"""Between a user's names for states and actions, and the numbered arms that the algorithms take."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from orchestrator.datasets.bandit.files import ArmName
from orchestrator.datasets.bandit.options import read_state_weights
from orchestrator.errors import BadInput, listed, quoted
from pbrl.bandit.data import Arms

MOST_ARMS = 1_000_000


class NamedArms:
    """A file's arms, with those that `--actions` and `--state-weights` add.

    They are put in the order of their names, so that the order of a file's rows changes nothing.
    """

    def __init__(
        self,
        in_file: Sequence[ArmName],
        answers: np.ndarray,
        actions: Sequence[str] | None,
        state_weights: str | None,
    ) -> None:
        """`answers` counts those about each arm `in_file`. By default they weigh the states."""
        answers_by_state: Counter[str] = Counter()
        for (state, _), count in zip(in_file, answers.tolist(), strict=True):
            answers_by_state[state] += count
        weights: dict[str, float] = dict(answers_by_state)
        if state_weights is not None:
            # Without --actions, a state that the file lacks would have no action to choose.
            weights = read_state_weights(state_weights, weights, allow_other_states=bool(actions))
        self.states = sorted(weights)

        size = len(self.states) * len(actions) if actions else len(in_file)
        if size > MOST_ARMS:
            raise BadInput(f"{size:,} pairs of state and action; the limit is {MOST_ARMS:,}")
        if actions:
            self.names = [(state, action) for state in self.states for action in actions]
        else:
            self.names = sorted(in_file)

        arm_numbers = {name: number for number, name in enumerate(self.names)}
        self._number_here = np.array([arm_numbers[name] for name in in_file])
        state_numbers = {state: number for number, state in enumerate(self.states)}
        rho = np.array([weights[state] for state in self.states], float)
        self.arms = Arms(np.array([state_numbers[s] for s, _ in self.names]), rho / rho.sum())

    def renumber(self, numbers_in_file: np.ndarray) -> np.ndarray:
        """Turn the file's numbers for some arms into those of `arms`."""
        numbers: np.ndarray = self._number_here[numbers_in_file]
        return numbers

    def state_weights(self) -> dict[str, float]:
        """Each state's weight, scaled so that they sum to 1."""
        return dict(zip(self.states, self.arms.weights.tolist(), strict=True))

    def policy(self, policy: np.ndarray) -> dict[str, str]:
        """A deterministic policy, (states,), as the action of each state."""
        return dict(self.names[arm] for arm in policy.tolist())

    def stochastic_policy(self, shares: np.ndarray) -> dict[str, dict[str, float]]:
        """A stochastic policy, (arms,), as probabilities by state and action."""
        by_state: dict[str, dict[str, float]] = {state: {} for state in self.states}
        for (state, action), share in zip(self.names, shares.tolist(), strict=True):
            by_state[state][action] = share
        return by_state

    def records(self, **columns: np.ndarray) -> list[dict[str, Any]]:
        """A JSON object for each arm, from columns of shape (arms,). NaN becomes None."""
        values = [np.ma.masked_invalid(column).tolist() for column in columns.values()]
        rows = zip(*values, strict=True)
        return [
            {"state": state, "action": action, **dict(zip(columns, row, strict=True))}
            for (state, action), row in zip(self.names, rows, strict=True)
        ]

    def list_arms(self, mask: np.ndarray) -> str:
        """For a message, the first few arms at which `mask`, (arms,), is true."""
        names = (self.names[arm] for arm in np.flatnonzero(mask))
        return listed(f"{quoted(action)} in {quoted(state)}" for state, action in names)

    def list_states(self, mask: np.ndarray) -> str:
        """For a message, the first few states at which `mask`, (states,), is true."""
        return listed(quoted(self.states[state]) for state in np.flatnonzero(mask))
