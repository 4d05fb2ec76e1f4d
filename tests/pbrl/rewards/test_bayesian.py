"""The Bayesian learner, on made-up rewards whose form is known."""

import io

import numpy as np
import pytest
import torch
from scipy import optimize, special, stats

from pbrl.data.pairs import Pairs, random_starts
from pbrl.envs.actions import ActionSpace
from pbrl.feedback.likelihoods import BradleyTerry, GaussianRatings
from pbrl.portable.programs import reward_program
from pbrl.rewards.bayesian.posterior import Posterior, fit_posterior
from pbrl.rewards.model import RewardModel
from pbrl.settings.keys import unflatten
from tests.pbrl.support import fit, new_model, pretrain
from tests.support import made_up_rows

LENGTH, SIZE = 4, 10
SMALL = {"reward.width": 16, "reward.lr": 0.01, "reward.epochs": 20, "reed.objective": "none"}


def steady_rows(reward, seed=0):
    """Observations hold still within an episode, which is one segment."""
    rows = made_up_rows(2000, episode_rows=LENGTH, observations=SIZE, seed=seed)
    rows.observation[:] = rows.observation[::LENGTH].repeat(LENGTH, 0)
    rows.observation[:, -1] = 0.7  # As some of Meta-World's, it never varies.
    rows.true_reward[:] = reward(rows.observation)
    return rows


def rise_and_peak(observation):
    return np.tanh(observation[:, 2]) + 1.5 * np.exp(-np.square(observation[:, 5]))


def oracle(returns):
    return (returns[:, 0] > returns[:, 1]).astype(float)


def new_learner(**changes):
    usual = {"reward.learner": "bayesian", "rounds.segment_steps": LENGTH, "action_repeat": 1}
    return new_model(unflatten(usual | changes), observations=SIZE)


def fitted(rows, count, teacher=oracle, sides=2, **changes):
    learner = new_learner(**changes)
    starts = random_starts(rows, count, LENGTH, np.random.default_rng(0), sides)
    pairs = Pairs.cut(rows, starts, LENGTH)
    pretrain(learner, rows)
    fit(learner, pairs, teacher(pairs.true_returns))
    return learner


def correlation_on_new_rows(learner, reward):
    rows = steady_rows(reward, seed=1)
    found = learner.of_rows(rows, beliefs=True).mean(0)
    return np.corrcoef(found, rows.true_reward)[0, 1]


def flipping_a_tenth(returns):
    return np.abs(oracle(returns) - (np.arange(len(returns)) % 10 == 0))


def with_ties(returns):
    return np.where(np.abs(returns[:, 0] - returns[:, 1]) < 1, 0.5, oracle(returns))


def soft(returns):
    return special.expit(returns[:, 0] - returns[:, 1])


def rater(returns):
    return np.round(2 + returns[:, 0] / LENGTH).clip(1, 5)


@pytest.mark.parametrize("teacher", [oracle, flipping_a_tenth, with_ties, soft, rater])
def test_it_finds_the_two_inputs_that_matter_from_any_kind_of_label(teacher):
    rated = {"sides": 1, "feedback": "rating"} if teacher is rater else {}
    count = 300 if teacher is flipping_a_tenth else 150  # Such a label carries half a bit.
    learner = fitted(steady_rows(rise_and_peak), count, teacher, **rated)
    effects = learner.effects()
    assert set(effects.first[:2]) == {2, 5} and effects.share[:2].sum() > 0.9
    assert correlation_on_new_rows(learner, rise_and_peak) > 0.9


def test_it_sees_through_labels_of_which_three_in_ten_are_wrong():
    def teacher(returns):
        return np.abs(oracle(returns) - (np.arange(len(returns)) % 10 < 3))

    learner = fitted(steady_rows(rise_and_peak), 1000, teacher)
    assert correlation_on_new_rows(learner, rise_and_peak) > 0.9


def test_its_curves_have_the_true_shapes_and_narrow_with_more_labels():
    few, many = (fitted(steady_rows(rise_and_peak), n, soft).effects() for n in (30, 600))
    rise, peak = (list(many.first).index(place) for place in (2, 5))
    assert np.corrcoef(many.effect[rise], np.tanh(many.value[rise]))[0, 1] > 0.99
    assert abs(many.value[peak][many.effect[peak].argmax()]) < 0.25
    assert many.spread[rise].mean() < few.spread[list(few.first).index(2)].mean() / 2
    assert many.share.sum() == pytest.approx(1)


def test_with_distances_it_learns_that_two_things_should_be_near():
    def near(observation):
        return -np.abs(observation[:, 1] - observation[:, 6])

    additive = fitted(steady_rows(near), 150, **{"bayesian.distances": 0})
    learner = fitted(steady_rows(near), 150)
    assert correlation_on_new_rows(additive, near) < 0.6
    assert correlation_on_new_rows(learner, near) > 0.95
    assert learner.effects().names("abcdefghijkl")[0] == "distance of b from g"


@pytest.mark.parametrize(("other", "name"), [(1, "(e, f, g)"), (0, "0")])
def test_it_finds_a_distance_in_space(other, name):
    def near(observation):
        gap = observation[:, 1:4] - other * observation[:, 4:7]
        return -np.linalg.norm(gap, axis=1)

    learner = fitted(steady_rows(near), 150)
    assert learner.effects().names("abcdefghijkl")[0] == f"distance of (b, c, d) from {name}"
    assert correlation_on_new_rows(learner, near) > 0.9


def test_it_adds_no_distance_where_the_labels_need_none():
    def rise(observation):
        return np.tanh(observation[:, 2]) + observation[:, 7]

    assert not fitted(steady_rows(rise), 100).effects().axes.any()


def all_ties(returns):
    return np.full(len(returns), 0.5)


def test_after_ties_alone_it_guesses_a_reward_that_the_ties_have_not_ruled_out():
    """The tied segments differ in inputs 0 and 1 only, so those cannot be what matters."""
    rows = steady_rows(rise_and_peak)
    pairs = Pairs.cut(rows, random_starts(rows, 40, LENGTH, np.random.default_rng(0)), LENGTH)
    pairs.observation[:, 1, :, 2:] = pairs.observation[:, 0, :, 2:]
    pairs.action[:, 1] = pairs.action[:, 0]
    learner = new_learner()
    pretrain(learner, rows)
    fit(learner, pairs, all_ties(pairs.true_returns))
    effects = learner.effects()
    assert learner.of_rows(rows).mean(0).std() > 0.1
    assert effects.share[np.isin(effects.first, [0, 1])].sum() < 0.03  # Of 11 inputs that vary.


def test_without_a_replay_it_makes_no_guess():
    rows, learner = steady_rows(rise_and_peak), new_learner()
    pairs = Pairs.cut(rows, random_starts(rows, 5, LENGTH, np.random.default_rng(0)), LENGTH)
    fit(learner, pairs, all_ties(pairs.true_returns))
    assert learner.of_rows(rows).mean(0).std() < 1e-5


def test_the_bend_keeps_the_order_of_rewards_and_raises_the_best():
    rows = steady_rows(rise_and_peak)
    straight, bent = (
        fitted(rows, 60, **{"bayesian.bend": bend}).of_rows(rows).mean(0) for bend in (0.0, 0.5)
    )
    spreads = (straight - 0.5) / 0.25
    assert spreads.std() == pytest.approx(1, abs=0.1)
    torch.testing.assert_close(bent, 0.5 * (spreads / 2).exp(), atol=1e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("distances", [0, 3])
def test_a_loaded_or_exported_model_gives_the_same_rewards(distances):
    rows, changes = steady_rows(rise_and_peak), {"bayesian.distances": distances}
    learner = fitted(rows, 40, **changes)
    loaded = RewardModel.load(learner.setup, learner.model_state())
    expected = learner.of_rows(rows)
    assert torch.equal(loaded.of_rows(rows), expected)
    assert expected.std(0).min() > 0

    program = reward_program(loaded, ActionSpace(*np.float32([[-1, -1], [1, 1]])))
    exported = torch.export.load(io.BytesIO(program)).module()
    found = exported(torch.tensor(rows.observation), torch.tensor(rows.action))
    torch.testing.assert_close(found, expected.mean(0))


@pytest.mark.parametrize("count", [1, 20])
def test_ties_alone_or_rows_that_never_vary_give_a_finite_reward(count):
    rows = steady_rows(rise_and_peak)
    tied = fitted(rows, count, all_ties)
    assert tied.of_rows(rows).isfinite().all()
    rows.observation[:], rows.action[:] = 1, 0
    assert fitted(rows, count).of_rows(rows).isfinite().all()


@pytest.mark.parametrize("likelihood", [BradleyTerry(), BradleyTerry(0.1), GaussianRatings(0.4)])
def test_a_likelihood_s_slope_is_that_of_its_log_density(likelihood):
    generator = np.random.default_rng(0)
    predicted, labels = 3 * generator.normal(size=9), generator.random(9)
    expected = optimize.approx_fprime(predicted, likelihood.log_density, 1e-7, labels)
    np.testing.assert_allclose(likelihood.slope(predicted, labels), expected, atol=1e-5)


@pytest.mark.parametrize("rate", [0.0, 0.05, 0.15, 0.3])
def test_it_finds_the_weights_and_the_rate_of_mistakes(rate):
    generator = np.random.default_rng(0)
    design, weights = generator.normal(size=(3000, 10)), np.array([4.0, 0, -2, 0, 0, 0, 1, 0, 0, 0])
    wins = rate + (1 - 2 * rate) * special.expit(design @ weights)
    labels = (generator.random(3000) < wins).astype(float)
    fits = [
        fit_posterior(torch.tensor(design), labels, start, torch.ones(2).double())
        for start in BradleyTerry().starts()
    ]
    found = max(fits, key=lambda each: each.log_evidence)
    assert found.likelihood.mistake_rate == pytest.approx(rate, abs=0.025)
    torch.manual_seed(0)
    errors = (found.mean.numpy() - weights) / found.sample_deviations(1000).std(1).numpy()
    assert np.abs(errors).max() < 3


@pytest.mark.parametrize("count", [6, 40])
def test_with_fewer_or_more_labels_than_weights_the_posterior_is_bayesian_regression_s(count):
    generator = np.random.default_rng(0)
    design, labels = generator.normal(size=(count, 10)), generator.normal(size=count)
    design, labels, variance = design - design.mean(0), labels - labels.mean(), np.arange(1.0, 11)
    covariance = np.linalg.inv(design.T @ design / 0.4 + np.diag(1 / variance))
    marginal = stats.multivariate_normal(cov=design * variance @ design.T + 0.4 * np.eye(count))

    prior = torch.tensor(variance), torch.zeros(10).double()
    found = Posterior(torch.tensor(design), labels, GaussianRatings(0.4), *prior).improved(1)
    np.testing.assert_allclose(found.mean, covariance @ design.T @ labels / 0.4)
    constant = count / 2 * np.log(2 * np.pi * 0.4)
    assert found.log_evidence - constant == pytest.approx(marginal.logpdf(labels))
    torch.manual_seed(0)
    drawn = found.sample_deviations(50_000).cov()
    np.testing.assert_allclose(drawn, covariance, atol=0.03 * covariance.max())


def apart(observation):
    return -np.abs(observation[:, 1] - observation[:, 4])


@pytest.mark.parametrize(
    ("reward", "changes"),
    [
        (rise_and_peak, {}),
        (apart, {"bayesian.distances": 1}),
        (rise_and_peak, {"reward.learner": "ensemble", "reward.standardise": True} | SMALL),
    ],
)
@pytest.mark.parametrize("unit", [1e-8, 1e5])
def test_the_units_of_an_input_are_no_matter(reward, changes, unit):
    found = []
    for each in (1, unit):
        rows = steady_rows(reward)
        rows.observation[:, [1, 2, 4]] *= each
        learner = fitted(rows, 100, **changes)
        found.append(learner.of_rows(rows).mean(0))
    assert np.corrcoef(found[0], rows.true_reward)[0, 1] > 0.5
    assert np.corrcoef(*found)[0, 1] > 0.999
