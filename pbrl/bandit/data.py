"""What a learner is given: the arms, and ratings or comparisons of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse


@dataclass(frozen=True)
class Arms:
    """Every state has at least one. A policy is an array with the chosen arm of each state."""

    state: np.ndarray  # Of each arm, in rising order.
    weights: np.ndarray  # Of each state: rho, which sums to 1.

    def __len__(self) -> int:
        return len(self.state)

    @cached_property
    def first(self) -> np.ndarray:
        """Each state's first arm."""
        return np.searchsorted(self.state, np.arange(len(self.weights)))

    @cached_property
    def by_state(self) -> list[np.ndarray]:
        return np.split(np.arange(len(self)), self.first[1:])

    def best(self, *scores: np.ndarray) -> np.ndarray:
        """The policy with the highest score. Ties go by the next, and then to the first arm."""
        order = np.lexsort([*(-score for score in reversed(scores)), self.state])
        policy: np.ndarray = order[self.first]
        return policy

    def shares(self, policy: np.ndarray) -> np.ndarray:
        """How likely each arm is to be chosen in its state."""
        return np.bincount(policy, minlength=len(self)).astype(float)

    def visits(self, shares: np.ndarray) -> np.ndarray:
        visits: np.ndarray = self.weights[self.state] * shares
        return visits


@dataclass(frozen=True)
class Ratings:
    arm: np.ndarray  # One entry for each rating.
    rating: np.ndarray


@dataclass(frozen=True)
class Comparisons:
    """One entry for each two arms that have met, which are of one state."""

    left: np.ndarray
    right: np.ndarray
    count: np.ndarray
    wins: np.ndarray  # Of left, a tie counting half.

    @staticmethod
    def of(
        left: np.ndarray, right: np.ndarray, wins: np.ndarray, count: np.ndarray
    ) -> "Comparisons":
        """From entries in any order, and with either arm on the left."""
        low, high, span = np.minimum(left, right), np.maximum(left, right), 1 << 31
        pairs, pair = np.unique(low * span + high, return_inverse=True)
        won = np.bincount(pair, np.where(left == low, wins, count - wins))
        return Comparisons(pairs // span, pairs % span, np.bincount(pair, count), won)

    def differences(self, arms: int) -> sparse.csr_array:
        """(pairs, arms): it takes rewards to each pair's left less its right."""
        identity = sparse.eye_array(arms, format="csr")
        return identity[self.left] - identity[self.right]

    def root(self, arms: int) -> sparse.csr_array:
        """L, where L'L is Sigma: the comparison graph's Laplacian, over n."""
        return sparse.diags_array(np.sqrt(self.count / self.count.sum())) @ self.differences(arms)

    def groups(self, arms: int) -> np.ndarray:
        """Each arm's component of that graph. Rewards can be compared within one only."""
        from scipy.sparse.csgraph import connected_components

        graph = sparse.coo_array((self.count, (self.left, self.right)), (arms, arms))
        groups: np.ndarray = connected_components(graph, directed=False)[1]
        return groups
