"""Algorithm 2, pessimistic MLE: the policy whose worst case over a confidence set is best."""

import math
from dataclasses import dataclass

import numpy as np

from pbrl.bandit.confidence_set import TOLERANCE, ConfidenceSet, WorstCase

_FEW_POLICIES = 500  # Up to here, the search does without the best stochastic policy.
_MOST_LISTED = 200_000  # Up to here, every policy is given an upper bound of its own.
# A search ends after so much work, and never after so much time, which would not be repeatable.
# Each programme that is solved costs a fixed amount, and one more for each pair and each arm.
_WORK_BUDGET = 1_500_000
_FIXED_WORK_PER_SOLVE = 500


@dataclass(frozen=True)
class PmleResult:
    """The best deterministic policy that was found, and the best stochastic one."""

    policy: np.ndarray  # (states,)
    value: float  # Its worst case.
    exact: bool  # It is proven that no deterministic policy has a better one.
    shares: np.ndarray  # (arms,): the best stochastic policy, which is always exact.
    stochastic_value: float


def pmle(confidence: ConfidenceSet) -> PmleResult:
    """Find the best stochastic policy, and then search from it for the best deterministic one."""
    stochastic = confidence.best_stochastic()
    search = _PolicySearch(confidence, stochastic.worst_case)
    search.run(start=confidence.arms.best(stochastic.shares.round(4), confidence.estimate))
    return PmleResult(
        policy=search.policy,
        value=search.value,
        exact=search.exact,
        shares=stochastic.shares,
        stochastic_value=stochastic.worst_case.value,
    )


def best_policy(confidence: ConfidenceSet) -> np.ndarray:
    """(states,): the policy of `pmle` alone, which is quicker to find for a small bandit."""
    if math.prod(map(len, confidence.arms.by_state)) > _FEW_POLICIES:
        return pmle(confidence).policy
    search = _PolicySearch(confidence, WorstCase(math.inf, confidence.mle))
    search.run(start=confidence.greedy)
    return search.policy


def is_uninformative(confidence: ConfidenceSet, result: PmleResult) -> bool:
    """Whether the policy with the lowest estimates has as good a worst case as the best policy."""
    lowest = confidence.worst_case(confidence.arms.best(-confidence.estimate))
    return lowest.value >= result.value - TOLERANCE * confidence.limit


class _PolicySearch:
    """A search for the best deterministic policy, which is hard since the radius couples states.

    Any rewards in the confidence set bound every policy's worst case from above. Where the policies
    can be listed, the one with the highest bound is tried next, until none is above the best found.
    Where there are too many to try, the search first climbs by best responses.
    """

    def __init__(self, confidence: ConfidenceSet, known: WorstCase) -> None:
        """No policy does better than `known.value`, and `known.rewards` are in the set."""
        self._confidence = confidence
        self._arms = confidence.arms
        self._actions = [len(own) for own in self._arms.by_state]
        self._policy_count = math.prod(self._actions)
        self._tolerance = TOLERANCE * confidence.limit
        work_per_solve = _FIXED_WORK_PER_SOLVE + sum(confidence.laplacian_root.shape)
        self._solves_left = _WORK_BUDGET // work_per_solve

        self._overall_bound = known.value
        self._bounds: np.ndarray | None = None  # (policies,)
        if self._policy_count <= _MOST_LISTED:
            self._bounds = self._value_of_every_policy(known.rewards)
        self.policy = confidence.greedy
        self.value = -math.inf

    @property
    def exact(self) -> bool:
        """Whether the best policy so far is proven to be the best of all."""
        highest = math.inf if self._bounds is None else self._bounds.max()
        return bool(min(highest, self._overall_bound) <= self.value + self._tolerance)

    def run(self, start: np.ndarray) -> None:
        """Climb from the greedy policy and from `start`, then try policies by their bounds."""
        self._climb(self._confidence.greedy)
        if not np.array_equal(start, self._confidence.greedy):
            self._climb(start)
        while self._bounds is not None and self._solves_left > 0 and not self.exact:
            self._try(self._listed_policy(int(self._bounds.argmax())))

    def _climb(self, policy: np.ndarray) -> None:
        previous = -math.inf
        value = self._try(policy)
        if self._policy_count <= self._solves_left:  # There is work enough to try them all.
            return
        solves_per_response = max(self._actions)
        while (
            value > previous + self._tolerance
            and self._solves_left >= solves_per_response
            and not self.exact
        ):
            self._solves_left -= solves_per_response
            previous = value
            value = self._try(self._confidence.best_response())

    def _try(self, policy: np.ndarray) -> float:
        """Return the policy's worst case, keep it if it is the best, and tighten the bounds."""
        worst = self._confidence.worst_case(policy)
        self._solves_left -= 1
        if worst.value > self.value + self._tolerance / 2:
            self.policy = policy
            self.value = worst.value
        if self._bounds is not None:
            np.minimum(self._bounds, self._value_of_every_policy(worst.rewards), out=self._bounds)
        return worst.value

    def _value_of_every_policy(self, rewards: np.ndarray) -> np.ndarray:
        """(policies,), listed with the last state's action changing fastest."""
        by_state = np.split(self._arms.visits(rewards), self._arms.first[1:])
        values = by_state[0]
        for earned in by_state[1:]:
            values = np.add.outer(values, earned).ravel()
        return values

    def _listed_policy(self, place: int) -> np.ndarray:
        """(states,): the policy at this place in the list."""
        # NumPy allows only so many dimensions, so states with a single action are left out.
        with_choice = [state for state, actions in enumerate(self._actions) if actions > 1]
        policy = self._arms.first.copy()
        policy[with_choice] += np.unravel_index(place, [self._actions[s] for s in with_choice])
        return policy
