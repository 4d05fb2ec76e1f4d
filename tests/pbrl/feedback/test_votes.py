"""Aggregation, agreement and the simulated crowd."""

import numpy as np
import pytest

from pbrl.feedback import FEEDBACK, agreement
from pbrl.feedback.votes import CHOICES, Votes, mirrored
from pbrl.labellers.crowd import SimulatedCrowd
from pbrl.settings import CrowdSettings, RoundSettings, Settings

RULES = ("plurality", "share", "dawid-skene")
NAN = float("nan")


def labels(votes, rule):
    return FEEDBACK["preference"].aggregate(votes, rule)


def crowd_votes(traits, gaps, votes_per_pair, generator):
    """On pairs of single steps, whose left side earns the gap and whose right earns nothing."""
    rounds = RoundSettings(segment_steps=1)
    settings = Settings(crowd=traits, votes_per_pair=votes_per_pair, rounds=rounds)
    rewards = np.stack([gaps, 0 * gaps], 1)[..., None]
    return SimulatedCrowd(settings, generator).compare(rewards, generator)


def from_counts(*counts):
    rows = [
        (pair, f"{choice}-{number}", choice)
        for pair, each in enumerate(counts)
        for choice, count in zip(CHOICES, each, strict=True)
        for number in range(count)
    ]
    return Votes.of(len(counts), rows)


@pytest.mark.parametrize(
    ("counts", "plurality", "share"),
    [
        ((7, 3, 0, 0), 1, 0.7),
        ((1, 2, 1, 1), 0, 0.375),
        ((1, 0, 3, 0), 0.5, 0.625),
        ((2, 2, 0, 0), 0.5, 0.5),
        ((2, 0, 2, 1), 0.5, 0.75),
        ((2, 0, 0, 2), 1, 1),
        ((1, 1, 1, 2), NAN, NAN),
        ((0, 0, 0, 0), NAN, NAN),
    ],
)
def test_ties_are_equal_and_cannot_tell_must_win_outright(counts, plurality, share):
    found = [labels(from_counts(counts), rule)[0] for rule in RULES[:2]]
    np.testing.assert_allclose(found, [plurality, share])


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("seed", range(5))
def test_labels_mirror_with_the_sides_and_ignore_the_order_of_votes(rule, seed):
    random = np.random.default_rng(seed)
    rows = [(p, f"w{w}", str(random.choice(CHOICES))) for p in range(20) for w in range(5)]
    found = labels(Votes.of(20, rows), rule)
    shuffled = [rows[index] for index in random.permutation(len(rows))]
    np.testing.assert_array_equal(labels(Votes.of(20, shuffled), rule), found)
    flipped = Votes.of(20, [(pair, who, mirrored(choice)) for pair, who, choice in rows])
    np.testing.assert_allclose(labels(flipped, rule), 1 - found, atol=1e-9)


def test_a_pair_that_most_call_equal_is_an_exact_tie_under_dawid_skene():
    said = [("equal", "equal", "left"), ("left",) * 3, ("right", "left", "right")]
    rows = [(pair, str(who), c) for pair, each in enumerate(said) for who, c in enumerate(each)]
    assert labels(Votes.of(3, rows), "dawid-skene")[0] == 0.5


def test_equation_4_has_its_worked_values():
    assert agreement.concentration(np.array([[40, 10]])) == pytest.approx(0.401219, abs=1e-6)
    four = np.array([[30, 10, 8, 2], [5, 5, 5, 5], [0, 9, 0, 0]])
    assert agreement.concentration(four) == pytest.approx([0.307211, 0, 1], abs=1e-6)
    assert agreement.strength(np.array([[35, 5, 10, 7]])) == pytest.approx(0.401219, abs=1e-6)


def test_kappa_and_alpha_of_a_worked_table():
    # Agreeing votes 1, 1/3, 1, so 7/9; shares 5/9 and 4/9, so chance 41/81.
    counts = np.array([[3, 0], [2, 1], [0, 3]])
    assert agreement.fleiss_kappa(counts) == pytest.approx(22 / 40)
    assert agreement.krippendorff_alpha(counts) == pytest.approx(1 - 8 * 2 / 40)


@pytest.mark.parametrize("counts", [[(1, 0, 0, 0), (0, 1, 0, 0)], [(3, 0, 0, 0)] * 2, []])
def test_an_undefined_statistic_is_none_and_no_number(counts):
    figures = agreement.statistics(from_counts(*counts))
    assert figures["fleiss_kappa"] is None and figures["krippendorff_alpha"] is None


def test_dawid_skene_sees_through_a_careless_majority():
    random = np.random.default_rng(0)
    traits = CrowdSettings(annotators=15, careless=0.7, noise=0.05)
    gaps = random.choice([-0.3, 0.3], 300)
    votes = Votes.of(300, crowd_votes(traits, gaps, 9, random))
    wrong = {rule: np.mean(~(abs(labels(votes, rule) - (gaps > 0)) < 0.5)) for rule in RULES}
    assert wrong["dawid-skene"] < 0.05 < 0.1 < wrong["plurality"]


def test_each_trait_of_the_simulated_crowd_shows_in_its_votes():
    def shares(gap, **traits):
        quiet = dict.fromkeys(["noise", "bias", "ties", "abstentions", "careless"], 0.0)
        random = np.random.default_rng(1)
        rows = crowd_votes(CrowdSettings(**quiet | traits), np.full(100, gap), 30, random)
        assert len({row[:2] for row in rows}) == 3000
        assert all(name.startswith("simulated-") for _, name, _ in rows)
        return Votes.of(100, rows).counts().sum(0) / 3000

    assert shares(0.1).tolist() == [1, 0, 0, 0] and shares(-0.1).tolist() == [0, 1, 0, 0]
    assert shares(0.1, noise=0.1) == pytest.approx([0.83, 0.17, 0, 0], abs=0.04)
    assert shares(0.1, bias=1000) == pytest.approx([0.5, 0.5, 0, 0], abs=0.04)  # Shuffled sides.
    assert shares(0.1, ties=0.1) == pytest.approx([0.5, 0, 0.5, 0], abs=0.1)
    assert shares(0.1, abstentions=0.2) == pytest.approx([0.77, 0, 0, 0.23], abs=0.05)
    assert shares(0.1, careless=1) == pytest.approx([0.25] * 4, abs=0.04)
