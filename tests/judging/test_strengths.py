"""Bradley-Terry strengths, and the draw of the matches that they come from."""

from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from scipy import optimize, special, stats

from pbrl.feedback.strengths import Strengths
from pbrl.training.judging import draw_matches


def round_robin(players, matches, generator):
    return draw_matches([[each] for each in range(players)], (), matches, generator)


def test_two_players_get_the_log_odds_of_their_record():
    labels = np.array([1.0] * 2800 + [0.5] * 400 + [0.0] * 800 + [np.nan] * 500)
    found = Strengths(2, np.tile([0, 1], (len(labels), 1)), labels)
    error = np.sqrt(1 / 3000 + 1 / 1000)  # Woolf's.
    expected = np.log(3) + np.array([0, -1.96, 1.96]) * error
    assert found.lead(0, 1) == pytest.approx(expected, abs=2e-3)
    assert found.of(1) == pytest.approx(-expected[[0, 2, 1]] / 2, abs=1e-3)


def test_an_unbeaten_player_has_the_finite_bounds_that_a_general_solver_finds():
    sides = round_robin(4, 100, np.random.default_rng(0))
    labels = (sides[:, 0] > sides[:, 1]).astype(float)
    winners, losers = sides.max(1), sides.min(1)

    def height(point):
        wins = special.log_expit(point[winners] - point[losers])
        return wins.sum() + stats.norm.logpdf(point, scale=3).sum()

    mode = optimize.minimize(lambda point: -height(point), np.zeros(4))
    inside = {"type": "ineq", "fun": lambda point: height(point) + mode.fun + 3.8415 / 2}
    low, high = (
        sign * optimize.minimize(above_mean, mode.x, (sign,), constraints=inside).fun
        for sign in (1, -1)
    )
    found = Strengths(4, sides, labels).of(3)
    assert found == pytest.approx((mode.x[3], low, high), abs=5e-3)
    assert 0 < found.low < found.value < found.high < 10


def above_mean(point, sign):
    return sign * (point[3] - point.mean())


def test_without_an_answer_all_are_level_and_nothing_is_known():
    found = Strengths(3, np.array([[0, 1], [1, 2]]), np.full(2, np.nan))
    assert not found.values.any() and found.of(0).low < -4 and found.of(0).high > 4


def bradley_terry(*strengths):
    return special.expit(np.subtract.outer(strengths, strengths))


def flipped(rate, players):
    return 0.5 + (0.5 - rate) * np.sign(np.subtract.outer(range(players), range(players)))


@pytest.mark.parametrize(
    ("chances", "matches"),
    [
        (bradley_terry(0, 0, 0, 0), 100),
        (bradley_terry(0, 1, 2, 3), 100),
        (bradley_terry(0, 0.5, 1, 6), 100),  # The last mostly wins everything.
        (bradley_terry(0, 1, 2, 3), 12),
        (bradley_terry(*np.linspace(0, 4, 10)), 100),
        (flipped(0.1, 4), 100),  # No strengths give these chances.
    ],
)
def test_the_intervals_cover_the_strengths_that_endless_matches_would_give(chances, matches):
    players, generator = len(chances), np.random.default_rng(1)

    def misfit(point):
        return -(chances * special.log_expit(np.subtract.outer(point, point))).sum()

    truth = optimize.minimize(misfit, np.zeros(players)).x
    truth -= truth.mean()
    covered = []
    for trial in range(300):
        sides = round_robin(players, matches, generator)
        labels = generator.random(matches) < chances[*sides.T]
        _, low, high = Strengths(players, sides, labels.astype(float)).of(trial % players)
        covered.append(low <= truth[trial % players] <= high)
    assert np.mean(covered) >= 0.92  # Of 300 at 95%, fewer have a chance of 1%.


def test_entrants_meet_equally_often_on_either_side_and_their_seeds_take_turns():
    entrants = [[0, 1], [2, 3], [4, 5], [6, 7]]
    matches = draw_matches(entrants, (), 600, np.random.default_rng(0))
    met = Counter(tuple(sorted(two)) for two in (matches // 2).tolist())
    assert met == dict.fromkeys(combinations(range(4), 2), 100)
    assert np.bincount(matches.ravel()).tolist() == [150] * 8
    assert all(50 < count < 100 for count in np.bincount(matches[:, 0]))
    assert len({frozenset(two) for two in (matches[:60:6] // 2).tolist()}) > 2


def test_every_match_has_a_new_policy_where_there_are_some():
    matches = draw_matches([[0], [1], [2, 3], [4]], {3, 4}, 50, np.random.default_rng(0))
    assert np.isin(matches, [3, 4]).any(1).all() and set(matches.ravel()) == {0, 1, 3, 4}
