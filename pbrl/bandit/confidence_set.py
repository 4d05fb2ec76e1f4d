"""The rewards that fit some comparisons, and the cone programmes that find the worst of them."""

import warnings
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from pbrl.bandit import likelihood
from pbrl.bandit.data import Arms, Comparisons

TOLERANCE = 1e-6  # Of a value, in units of the limit on rewards.


@dataclass(frozen=True)
class WorstCase:
    """A policy's lowest value over the confidence set, and the rewards that give it."""

    value: float
    rewards: np.ndarray  # (arms,)


@dataclass(frozen=True)
class StochasticPolicy:
    """A stochastic policy, with its worst case."""

    shares: np.ndarray  # (arms,)
    worst_case: WorstCase


class ConfidenceSet:
    """The rewards that sum to 0, lie within +-`limit`, and are within `radius` of the MLE.

    Distance is in the norm of Sigma, the comparison graph's Laplacian over n.
    """

    def __init__(self, arms: Arms, data: Comparisons, limit: float, radius: float) -> None:
        self.arms = arms
        self.limit = limit
        self.radius = radius
        self.laplacian_root = data.laplacian_root(len(arms))  # (pairs, arms)
        self.mle = likelihood.maximise(data, len(arms), limit)  # (arms,)

        # Only differences within a component of the graph are determined, so each is centred.
        component = data.components(len(arms))
        sizes = np.bincount(component)
        self.estimate = self.mle - (np.bincount(component, self.mle) / sizes)[component]  # (arms,)
        self.greedy = arms.best(self.estimate.round(6), sizes[component])  # (states,)

        # The solver works in units of the limit. From a radius of 4 on, the ball holds the box.
        self._rewards = cp.Variable(len(arms))
        self._visits = cp.Parameter(len(arms))
        self._deviation = self.laplacian_root @ (self._rewards - self.mle / limit)
        self._ball_radius = max(min(radius / limit, 4), TOLERANCE / 10)
        self._box = [self._rewards >= -1, self._rewards <= 1]
        self._zero_sum = cp.sum(self._rewards) == 0
        self._ball = cp.norm(self._deviation) <= self._ball_radius
        self._constraints = [*self._box, self._zero_sum, self._ball]
        self._lowest_value = cp.Problem(
            cp.Minimize(self._visits @ self._rewards), self._constraints
        )

    def worst_case(self, policy: np.ndarray) -> WorstCase:
        """The worst case of a deterministic policy, which is (states,)."""
        self._visits.value = self.arms.visits(self.arms.shares(policy))
        return self._solve(self._lowest_value)

    def best_stochastic(self) -> StochasticPolicy:
        """The stochastic policy whose worst case is best.

        By the minimax theorem, that worst case is at the rewards whose best arms earn least, and
        the policy can be read from the programme's multipliers.
        """
        arms = self.arms
        best_of_state = cp.Variable(len(arms.weights))
        below_best = self._rewards <= best_of_state[arms.state]
        objective = cp.Minimize(arms.weights @ best_of_state)
        worst_case = self._solve(cp.Problem(objective, [*self._constraints, below_best]))

        visits = np.asarray(below_best.dual_value).clip(0)
        # A state without weight has no multipliers to speak of.
        has_weight = arms.weights[arms.state] > TOLERANCE
        visits = np.where(has_weight, visits, arms.shares(self.greedy))
        return StochasticPolicy(visits / np.bincount(arms.state, visits)[arms.state], worst_case)

    def best_response(self) -> np.ndarray:
        """(states,): a policy that is no worse than the one last given to `worst_case`.

        With that solution's multipliers for the sum and the ball, the Lagrangian separates by
        state, so one programme tries an action in all the states at once.
        """
        arms = self.arms
        sum_multiplier = self._zero_sum.dual_value
        ball_multiplier = float(self._ball.dual_value) / (2 * self._ball_radius)
        lagrangian = (
            self._visits @ self._rewards
            + sum_multiplier * cp.sum(self._rewards)
            + ball_multiplier * cp.sum_squares(self._deviation)
        )
        problem = cp.Problem(cp.Minimize(lagrangian), self._box)

        actions = np.bincount(arms.state)
        arm_of_pair = abs(self.laplacian_root).argmax(axis=1)  # Either arm tells the pair's state.
        scores = np.empty(len(arms))
        for action in range(actions.max()):
            policy = arms.first + np.minimum(action, actions - 1)
            visits = arms.visits(arms.shares(policy))
            self._visits.value = visits
            rewards = self._solve(problem).rewards / self.limit
            deviation = np.bincount(arm_of_pair, np.square(self._deviation.value), len(arms))
            terms = (visits + sum_multiplier) * rewards + ball_multiplier * deviation
            scores[policy] = np.bincount(arms.state, terms)
        return arms.best(scores.round(9), self.estimate)

    def margins(self) -> np.ndarray:
        """(arms,): how far the set would reach to either side of each estimate, without a limit."""
        sigma = (self.laplacian_root.T @ self.laplacian_root).tocsr()
        variances = []
        for own in self.arms.by_state:
            span = slice(own[0], own[-1] + 1)
            block = sigma[span, span].toarray()
            variances.append(np.linalg.pinv(block, 1e-12, hermitian=True).diagonal())
        margins: np.ndarray = self.radius * np.sqrt(np.concatenate(variances).clip(0))
        return margins

    def _solve(self, problem: cp.Problem) -> WorstCase:
        with warnings.catch_warnings(action="ignore"):  # "Inaccurate" is still within 1e-4.
            value = problem.solve(cp.CLARABEL, max_threads=1)
        return WorstCase(self.limit * float(value), self.limit * np.asarray(self._rewards.value))
