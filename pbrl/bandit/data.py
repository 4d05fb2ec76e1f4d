"""What a learner is given: the arms, and ratings or comparisons of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

_PAIR_BASE = 1 << 31  # Two arms' numbers are packed into one integer, as two digits in this base.


@dataclass(frozen=True)
class Arms:
    """The actions of every state, and how much each state counts. No state is without an arm."""

    state: np.ndarray  # (arms,): each arm's state, in rising order.
    weights: np.ndarray  # (states,): the distribution of states, rho.

    def __len__(self) -> int:
        return len(self.state)

    @cached_property
    def first(self) -> np.ndarray:
        """(states,): each state's first arm."""
        return np.searchsorted(self.state, np.arange(len(self.weights)))

    @cached_property
    def by_state(self) -> list[np.ndarray]:
        """For each state, the numbers of its arms."""
        return np.split(np.arange(len(self)), self.first[1:])

    def best(self, *scores: np.ndarray) -> np.ndarray:
        """The policy, (states,), that takes the arms with the highest score, which is (arms,).

        Ties go by the next score, and in the end to the first arm.
        """
        order = np.lexsort([*(-score for score in reversed(scores)), self.state])
        policy: np.ndarray = order[self.first]
        return policy

    def shares(self, policy: np.ndarray) -> np.ndarray:
        """(arms,): a deterministic policy as a stochastic one, with 1 for each arm it takes."""
        return np.bincount(policy, minlength=len(self)).astype(float)

    def visits(self, shares: np.ndarray) -> np.ndarray:
        """(arms,): how often a stochastic policy takes each arm, rho(s) pi(a | s)."""
        visits: np.ndarray = self.weights[self.state] * shares
        return visits


@dataclass(frozen=True)
class Ratings:
    """Ratings of arms. Both arrays are (ratings,)."""

    arm: np.ndarray
    rating: np.ndarray


@dataclass(frozen=True)
class Comparisons:
    """How often two arms of one state were compared, and who won. Every array is (pairs,)."""

    left: np.ndarray
    right: np.ndarray
    count: np.ndarray
    wins: np.ndarray  # Of the left arm, a tie counting half.

    @staticmethod
    def merged(
        left: np.ndarray, right: np.ndarray, wins: np.ndarray, count: np.ndarray
    ) -> "Comparisons":
        """Add up the entries that are about the same two arms, whichever is on the left."""
        low, high = np.minimum(left, right), np.maximum(left, right)
        pairs, pair_of_entry = np.unique(low * _PAIR_BASE + high, return_inverse=True)
        wins_of_low = np.where(left == low, wins, count - wins)
        return Comparisons(
            left=pairs // _PAIR_BASE,
            right=pairs % _PAIR_BASE,
            count=np.bincount(pair_of_entry, count),
            wins=np.bincount(pair_of_entry, wins_of_low),
        )

    def count_by_arm(self, arms: int) -> np.ndarray:
        """(arms,): in how many comparisons each arm took part."""
        return np.bincount(self.left, self.count, arms) + np.bincount(self.right, self.count, arms)

    def laplacian_root(self, arms: int) -> sparse.csr_array:
        """(pairs, arms): the L for which L'L is Sigma, the comparison graph's Laplacian over n."""
        identity = sparse.eye_array(arms, format="csr")
        differences = identity[self.left] - identity[self.right]
        return sparse.diags_array(np.sqrt(self.count / self.count.sum())) @ differences

    def components(self, arms: int) -> np.ndarray:
        """(arms,): each arm's component of the comparison graph. Rewards compare only within it."""
        from scipy.sparse.csgraph import connected_components  # Slow, and LCB does without it.

        graph = sparse.coo_array((self.count, (self.left, self.right)), (arms, arms))
        components: np.ndarray = connected_components(graph, directed=False)[1]
        return components
