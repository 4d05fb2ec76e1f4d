"""LCB and pessimistic MLE against brute force, written here from the equations with other tools."""

from itertools import product
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
from scipy import optimize

from pbrl.bandit import likelihood, pmle
from pbrl.bandit.confidence_set import ConfidenceSet
from pbrl.bandit.data import Arms, Comparisons, Ratings
from pbrl.bandit.lcb import lcb, pooled_variance
from pbrl.bandit.radius import default_radius, paper_radius


def random_problem(seed, most_states=3, most_actions=3):
    """States with unequal numbers of actions, and few comparisons: some arms never lose or meet."""
    generator = np.random.default_rng(seed)
    sizes = generator.integers(2, most_actions + 1, generator.integers(1, most_states + 1))
    arms = Arms(np.repeat(np.arange(len(sizes)), sizes), generator.dirichlet(np.ones(len(sizes))))
    n, rewards = generator.choice([3, 20, 200]) * len(sizes), generator.normal(size=len(arms))
    states = generator.integers(len(sizes), size=n)
    left, right = np.array([generator.choice(arms.by_state[s], 2, replace=False) for s in states]).T
    wins = generator.logistic(size=n) < rewards[left] - rewards[right]
    rows = np.eye(len(arms))[left] - np.eye(len(arms))[right]
    limit, radius = generator.choice([0.5, 1, 3]), generator.choice([0.05, 0.3, 1])
    data = Comparisons.merged(left, right, np.where(wins, 1.0, 0.0), np.ones(n))
    return SimpleNamespace(arms=arms, data=data, rows=rows, wins=wins, limit=limit, radius=radius)


@pytest.mark.parametrize("seed", range(20))
def test_pessimistic_mle_equals_brute_force(seed):
    given = random_problem(seed)
    arms, rows, limit, radius = given.arms, given.rows, given.limit, given.radius
    signed = rows * np.where(given.wins, -1, 1)[:, None]
    f = cp.Variable(len(arms))
    likeliest = optimize.minimize(
        lambda f: np.logaddexp(0, signed @ f).sum(),
        np.zeros(len(arms)),
        method="SLSQP",
        bounds=[(-limit, limit)] * len(arms),
        constraints={"type": "eq", "fun": np.sum},
        tol=1e-13,
    ).x
    near = cp.norm(rows @ (f - likeliest)) <= radius * len(rows) ** 0.5
    visits = cp.Parameter(len(arms))
    problem = cp.Problem(cp.Minimize(visits @ f), [cp.sum(f) == 0, cp.abs(f) <= limit, near])

    def worst(shares):
        visits.value = arms.weights[arms.state] * shares
        return problem.solve(cp.CLARABEL)

    values = {p: worst(np.eye(len(arms))[list(p)].sum(0)) for p in product(*arms.by_state)}
    confidence = ConfidenceSet(arms, given.data, limit, radius)
    found = pmle.pmle(confidence)
    best = pytest.approx(max(values.values()), abs=1e-3)
    assert found.exact and found.value == best and values[tuple(found.policy)] == best
    assert values[tuple(pmle.best_policy(confidence))] == best
    assert found.stochastic_value == pytest.approx(worst(found.shares), abs=1e-3)
    assert found.stochastic_value >= found.value - 1e-6


def test_without_a_list_of_policies_the_search_climbs_and_claims_no_more_than_it_knows(monkeypatch):
    gains, shortfalls, proven = [], [], []
    for seed in range(12):
        given = random_problem(seed, most_states=6)
        confidence = ConfidenceSet(given.arms, given.data, given.limit, given.radius)
        best = pmle.pmle(confidence).value
        policy = given.arms.best(-confidence.estimate)
        before = confidence.worst_case(policy).value
        after = confidence.worst_case(confidence.best_response()).value
        assert after >= before - 1e-4
        gains.append(after - before)
        with monkeypatch.context() as patch:
            patch.setattr(pmle, "_MOST_LISTED", 0)
            found = pmle.pmle(confidence)
        assert not found.exact or found.value == pytest.approx(best, abs=1e-4)
        shortfalls.append(best - found.value)
        proven.append(found.exact)
    assert any(proven) and not all(proven)
    assert np.count_nonzero(np.array(gains) > 1e-3) >= 8
    assert np.count_nonzero(np.array(shortfalls) > 1e-3) <= 2


def test_seventy_wins_to_thirty_are_a_gap_of_their_log_odds():
    data = Comparisons.merged(
        np.array([0, 1]), np.array([1, 0]), np.array([40.0, 20]), np.array([50.0, 50])
    )
    assert likelihood.maximise(data, 2, 5) == pytest.approx(np.log(7 / 3) * np.array([0.5, -0.5]))
    assert likelihood.maximise(data, 2, 0.1) == pytest.approx([0.1, -0.1])


def test_the_radii_have_their_worked_values():
    assert paper_radius(10_000, 100, 1, 0.1) == pytest.approx(2228, abs=0.5)
    data = Comparisons(np.array([0]), np.array([1]), np.array([100.0]), np.array([50.0]))
    assert default_radius(data, 3, 0.05) == pytest.approx(2 * 1.959964 / 10)


@pytest.mark.parametrize("seed", range(10))
def test_lcb_equals_brute_force(seed):
    arms = random_problem(seed).arms
    generator = np.random.default_rng(seed)
    data = Ratings(generator.integers(len(arms), size=12), generator.normal(1, 1, 12))
    bounds = [
        max(own.mean() - 0.7 * np.sqrt(0.5 * np.log(len(arms) / 0.2) / len(own)), 0)
        if len(own)
        else 0
        for own in (data.rating[data.arm == arm] for arm in range(len(arms)))
    ]
    found = lcb(arms, data, 0.7, 0.5, 0.2)
    assert found.bound == pytest.approx(bounds)
    best = max(arms.weights @ np.take(bounds, policy) for policy in product(*arms.by_state))
    assert found.value == pytest.approx(best)


def test_bounds_of_zero_go_by_the_unclipped_one_and_the_unseen_come_last():
    arms = Arms(np.zeros(3, int), np.ones(1))
    data = Ratings(np.array([1, 2, 2]), np.array([-5.0, -1, -3]))
    assert lcb(arms, data, 1, 1, 0.1).policy.tolist() == [2]
    assert pooled_variance(data) == 2
