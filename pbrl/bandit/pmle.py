"""Algorithm 2: the policy whose worst case, over the rewards that fit the comparisons, is best."""

import math
import warnings
from dataclasses import dataclass
from functools import reduce

import cvxpy as cp
import numpy as np
from scipy import special

from pbrl.bandit import likelihood
from pbrl.bandit.data import Arms, Comparisons

_TOLERANCE = 1e-6  # Of a value, in units of the limit on rewards.
_FEW_POLICIES, _MOST_LISTED = 500, 200_000  # Listed ones are each given a ceiling.
# Searches end after so much work, and never after so much time, which would not be repeatable.
_WORK, _WORK_TO_SOLVE_ANYTHING = 1_500_000, 500


@dataclass(frozen=True)
class Pmle:
    policy: np.ndarray
    value: float  # Its worst case.
    exact: bool  # No deterministic policy has a better one.
    shares: np.ndarray  # The best stochastic policy, which is always exact.
    stochastic_value: float


class Plausible:
    """The confidence set: rewards that sum to 0, within +-`limit`, and near the likeliest."""

    def __init__(self, arms: Arms, data: Comparisons, limit: float, radius: float) -> None:
        self.arms, self.limit, self.root = arms, limit, data.root(len(arms))
        self.likeliest = likelihood.maximise(data, len(arms), limit)
        groups = data.groups(len(arms))
        # Only differences within a group are determined, so each is centred.
        self.estimate = (
            self.likeliest - (np.bincount(groups, self.likeliest) / np.bincount(groups))[groups]
        )
        self.greedy = arms.best(self.estimate.round(6), np.bincount(groups)[groups])
        self._f, self._visits = cp.Variable(len(arms)), cp.Parameter(len(arms))
        # The solver works in units of the limit. From a radius of 4 on, the ball holds the box.
        self._away = self.root @ (self._f - self.likeliest / limit)
        self._radius = max(min(radius / limit, 4), _TOLERANCE / 10)
        self._box = [self._f >= -1, self._f <= 1]
        self._sum, self._ball = cp.sum(self._f) == 0, cp.norm(self._away) <= self._radius
        self._rules = [*self._box, self._sum, self._ball]
        self._worst = cp.Problem(cp.Minimize(self._visits @ self._f), self._rules)

    def worst(self, policy: np.ndarray) -> tuple[float, np.ndarray]:
        """The policy's lowest value, and the rewards that give it."""
        self._visits.value = self.arms.visits(self.arms.shares(policy))
        return self._solved(self._worst)

    def best_stochastic(self) -> tuple[np.ndarray, float, np.ndarray]:
        """By the minimax theorem: the rewards whose best arms earn least. Shares come first."""
        tops = cp.Variable(len(self.arms.weights))
        below = self._f <= tops[self.arms.state]
        problem = cp.Problem(cp.Minimize(self.arms.weights @ tops), [*self._rules, below])
        value, rewards = self._solved(problem)
        visits = np.asarray(below.dual_value).clip(0)
        # A state without weight has no multipliers to speak of.
        weighty = self.arms.weights[self.arms.state] > _TOLERANCE
        visits = np.where(weighty, visits, self.arms.shares(self.greedy))
        return visits / np.bincount(self.arms.state, visits)[self.arms.state], value, rewards

    def best_response(self) -> np.ndarray:
        """A policy that is no worse than the one last given to `worst`.

        At that solution's prices for the sum and the ball, the states come apart, so one programme
        tries an action in all of them at once.
        """
        arms, f = self.arms, self._f
        price, stiffness = self._sum.dual_value, float(self._ball.dual_value) / (2 * self._radius)
        cost = self._visits @ f + price * cp.sum(f) + stiffness * cp.sum_squares(self._away)
        problem, scores = cp.Problem(cp.Minimize(cost), self._box), np.empty(len(arms))
        sizes, owner = np.bincount(arms.state), abs(self.root).argmax(axis=1)
        for action in range(sizes.max()):
            tried = arms.first + np.minimum(action, sizes - 1)
            self._visits.value = visits = arms.visits(arms.shares(tried))
            rewards = self._solved(problem)[1] / self.limit
            strain = np.bincount(owner, np.square(self._away.value), len(arms))
            costs = (visits + price) * rewards + stiffness * strain
            scores[tried] = np.bincount(arms.state, costs)
        return arms.best(scores.round(9), self.estimate)

    def _solved(self, problem: cp.Problem) -> tuple[float, np.ndarray]:
        with warnings.catch_warnings(action="ignore"):  # "Inaccurate" is still within 1e-4.
            value = problem.solve(cp.CLARABEL, max_threads=1)
        return self.limit * float(value), self.limit * np.asarray(self._f.value)


def usual_radius(data: Comparisons, arms: int, delta: float) -> float:
    """Where gaps are small, the true rewards are this near to the likeliest, but for `delta`."""
    rank = arms - 1 - data.groups(arms).max()
    return 2 * math.sqrt(special.chdtri(rank, delta) / data.count.sum())


def paper_radius(n: float, arms: int, limit: float, delta: float) -> float:
    """Of Theorem 3, with its constant as 1."""
    one_over_gamma = 2 + 2 * math.cosh(min(limit * math.sqrt(arms), 600))
    return one_over_gamma * math.sqrt((arms - math.log(delta)) / n)


def margins(plausible: Plausible, radius: float) -> np.ndarray:
    """How far the set reaches to either side of each estimate, if there were no limit."""
    sigma = (plausible.root.T @ plausible.root).tocsr()
    blocks = (sigma[s[0] : s[-1] + 1, s[0] : s[-1] + 1].toarray() for s in plausible.arms.by_state)
    spreads = [np.linalg.pinv(block, 1e-12, hermitian=True).diagonal() for block in blocks]
    reach: np.ndarray = radius * np.sqrt(np.concatenate(spreads).clip(0))
    return reach


def pmle(plausible: Plausible) -> Pmle:
    shares, ceiling, rewards = plausible.best_stochastic()
    search = _Search(plausible, ceiling, rewards)
    search.run(plausible.arms.best(shares.round(4), plausible.estimate))
    return Pmle(search.policy, search.value, search.exact, shares, ceiling)


def ties(plausible: Plausible, found: Pmle) -> bool:
    """Whether the policy with the lowest estimates has as good a worst case as the best."""
    lowest = plausible.worst(plausible.arms.best(-plausible.estimate))[0]
    return lowest >= found.value - _TOLERANCE * plausible.limit


def best_policy(plausible: Plausible) -> np.ndarray:
    """As `pmle`, and quicker for a small instance."""
    if math.prod(map(len, plausible.arms.by_state)) > _FEW_POLICIES:
        return pmle(plausible).policy
    (search := _Search(plausible, math.inf, plausible.likeliest)).run(plausible.greedy)
    return search.policy


class _Search:
    """For the best deterministic policy. The shared radius couples the states, so this is hard.

    Any plausible rewards put a ceiling on every policy's worst case. Where the policies can be
    listed, the one with the highest ceiling is tried next, until none is above the best found.
    """

    def __init__(self, plausible: Plausible, ceiling: float, rewards: np.ndarray) -> None:
        self._plausible, self._arms, self._ceiling = plausible, plausible.arms, ceiling
        self._sizes = [len(each) for each in self._arms.by_state]
        self._slack = _TOLERANCE * plausible.limit
        self._solves = _WORK // (_WORK_TO_SOLVE_ANYTHING + sum(plausible.root.shape))
        self._policies = math.prod(self._sizes)
        self._ceilings = self._values(rewards) if self._policies <= _MOST_LISTED else None
        self.policy, self.value = plausible.greedy, -math.inf

    @property
    def exact(self) -> bool:
        highest = math.inf if self._ceilings is None else self._ceilings.max()
        return bool(min(highest, self._ceiling) <= self.value + self._slack)

    def run(self, rounded: np.ndarray) -> None:
        for start in {each.tobytes(): each for each in (self._plausible.greedy, rounded)}.values():
            self._climb(start)
        choosing = [state for state, size in enumerate(self._sizes) if size > 1]
        while self._ceilings is not None and self._solves > 0 and not self.exact:
            actions = np.unravel_index(self._ceilings.argmax(), [self._sizes[s] for s in choosing])
            policy = self._arms.first.copy()
            policy[choosing] += actions
            self._try(policy)

    def _climb(self, policy: np.ndarray) -> None:
        before, value = -math.inf, self._try(policy)
        worth_it = self._policies > self._solves
        while worth_it and value > before + self._slack and self._solves >= max(self._sizes):
            if self.exact:
                return
            self._solves -= max(self._sizes)
            before, value = value, self._try(self._plausible.best_response())

    def _try(self, policy: np.ndarray) -> float:
        value, rewards = self._plausible.worst(policy)
        self._solves -= 1
        if value > self.value + self._slack / 2:
            self.policy, self.value = policy, value
        if self._ceilings is not None:
            np.minimum(self._ceilings, self._values(rewards), out=self._ceilings)
        return value

    def _values(self, rewards: np.ndarray) -> np.ndarray:
        """Of every policy, the last state's action changing fastest."""
        earned = np.split(self._arms.visits(rewards), self._arms.first[1:])
        values: np.ndarray = reduce(lambda so_far, more: np.add.outer(so_far, more).ravel(), earned)
        return values
