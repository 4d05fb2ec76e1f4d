"""From random segments to the labels that a run takes."""

import math
from functools import partial

import numpy as np
import pytest
from scipy.special import logit

from pbrl.compute.streams import Streams
from pbrl.data.pairs import Pairs, random_starts
from pbrl.queries.candidates import Candidates
from pbrl.settings import RoundSettings, Settings
from pbrl.training.asking import Answered, take_labels
from pbrl.training.run import Run
from tests.pbrl.queries.support import against_nothing, best, scores
from tests.support import made_up_rows


@pytest.mark.parametrize("seed", range(10))
def test_segments_lie_in_one_episode_and_never_meet_themselves(seed):
    generator = np.random.default_rng(seed)
    episode = int(generator.integers(2, 30))
    length = int(generator.integers(1, episode + 1))
    rows = made_up_rows(3 * episode + 1, episode, first=seed)
    starts = random_starts(rows, 3000, length, generator)
    assert (starts[:, 0] != starts[:, 1]).all()
    whole = [i for i in range(len(rows) - length + 1) if np.ptp(rows.episode[i : i + length]) == 0]
    assert set(starts.flat) == set(whole)


def test_with_a_recency_of_two_half_the_segments_are_from_the_last_quarter():
    starts = random_starts(made_up_rows(400), 20_000, 1, np.random.default_rng(0), recency=2)
    assert (starts >= 300).mean() == pytest.approx(0.5, abs=0.01)
    assert (starts[:, 0] != starts[:, 1]).all() and starts.min() == 0


def test_optimism_brings_in_each_member_s_favourites():
    rows, generator = made_up_rows(1000), np.random.default_rng(0)
    settings = Settings(action_repeat=1, rounds=RoundSettings(segment_steps=1, optimism=0.5))
    candidates = Candidates(rows, random_starts(rows, 2000, 1, generator), settings)
    rewards = np.stack([rows.row, -rows.row])  # One likes the last rows, and one the first.
    starts = candidates.with_favourites(rewards, generator).starts
    assert (starts == candidates.starts).mean() == pytest.approx(0.5, abs=0.03)
    assert min((starts < 10).mean(), (starts >= 990).mean()) > 0.1  # By chance, 0.01.
    assert (starts[:, 0] != starts[:, 1]).all()


def test_the_query_scores_have_their_worked_values():
    gaps = [[logit(0.1), 0, 1e9], [logit(0.9), 0, 1e9]]
    given = made_up_rows(4), *against_nothing(gaps)
    assert scores("disagreement", *given) == pytest.approx([0.4, 0, 0])
    assert scores("entropy", *given) == pytest.approx([math.log(2), math.log(2), 0], abs=1e-9)


@pytest.mark.parametrize("query", ["uniform", "disagreement", "entropy"])
def test_a_query_ranks_its_candidates_by_their_whole_segments(query):
    rows, rewards = made_up_rows(400), np.random.default_rng(1).normal(size=(3, 400))
    starts = random_starts(rows, 50, 4, np.random.default_rng(2))

    def score(place):
        left, right = (rewards[:, start : start + 4].sum(1) for start in starts[place])
        wins = 1 / (1 + np.exp(right - left))
        return {"uniform": 0, "disagreement": -wins.std(), "entropy": abs(wins.mean() - 0.5)}[query]

    assert best(scores(query, rows, starts, rewards, length=4), 50) == sorted(range(50), key=score)


def test_only_answered_pairs_are_taken():
    pairs = Pairs.cut(made_up_rows(10), np.arange(10).reshape(5, 2), 1)
    answered = Answered(pairs, np.array([1, np.nan, 0.5, 0, np.nan]), asked=5)

    def taken(most):
        settings = Settings(rounds=RoundSettings(labels=most))
        run = Run("walker-walk", settings, partial(Streams, 0), None, None)
        return {tuple(take_labels(run, answered, number)) for number in range(1, 50)}

    assert taken(None) == {(0, 2, 3)}
    assert taken(2) == {(0, 2), (0, 3), (2, 3)}
