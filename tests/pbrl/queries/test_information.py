import numpy as np
import pytest

from pbrl.feedback.likelihoods import BradleyTerry
from tests.pbrl.queries.support import against_nothing, best, scores
from tests.support import made_up_rows


def picks(logits, wanted, sides=2):
    """`logits` is (candidates, members)."""
    rows = made_up_rows(len(logits) + 1)
    found = scores(
        "information", rows, *against_nothing(np.transpose(logits), sides), wanted=wanted
    )
    assert sorted(found[found > 0]) == list(range(1, wanted + 1))
    return best(found, wanted)


def test_an_answer_that_settles_a_dispute_is_worth_one_bit_and_a_sure_toss_up_nothing():
    nats = BradleyTerry().information(np.array([[25.0, -25], [0, 0], [25, 25]]))
    assert nats == pytest.approx([np.log(2), 0, 0], abs=1e-6)


def test_it_asks_where_the_members_disagree_and_not_where_all_are_unsure_or_sure():
    assert picks([[0, 0], [20, 10], [3, -3], [1, -1]], 1) == [2]


def test_it_does_not_ask_the_same_thing_twice():
    one_doubt, another = np.array([1, 1, -1, -1]), np.array([1, -1, 1, -1])
    assert picks([6 * one_doubt, 5.9 * one_doubt, 4 * another], 2) == [0, 2]


def test_it_asks_for_the_rating_that_is_least_known():
    ratings = [[1, 1.1], [3, 3], [1, 3], [2, 2]]
    assert picks(ratings, 1, sides=1) == [2]


def test_it_picks_as_many_as_are_wanted_from_members_that_agree_on_everything():
    assert picks(np.zeros((5, 3)), 3) == [0, 1, 2]


def test_it_asks_what_bears_on_many_pairs_before_a_freak_of_which_it_knows_less():
    common, freak = np.array([1, 1, -1, -1]), np.array([1, -1, 1, -1])
    assert picks([20 * freak, 2 * common, 3 * common, common, 2 * common], 1) == [2]
