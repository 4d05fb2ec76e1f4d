"""Every interval that is printed covers the truth in 93% of simulated studies, or more."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import ndtr

from orchestrator.results.report import inference
from orchestrator.results.report.bandit.study import ratio_interval

LEAST_COVERAGE = 0.93
STUDIES = 400


def two_humps(failing):
    """Runs that either learn the task or never do."""
    return lambda rng, shape: rng.normal(np.where(rng.random(shape) < failing, 100, 900), 20)


RETURNS = {
    "normal": lambda rng, shape: rng.normal(500, 100, shape),
    "exponential": lambda rng, shape: 1000 - rng.exponential(100, shape),
    "lognormal": lambda rng, shape: rng.lognormal(4, 1, shape),
    **{f"{share:.0%} fail": two_humps(share) for share in (0.1, 0.3, 0.5, 0.8)},
}


@pytest.fixture(params=RETURNS)
def draw(request):
    """Gives returns in an array of the shape that is asked for."""
    generator = np.random.default_rng(0)
    return lambda *shape: RETURNS[request.param](generator, shape)


def coverage(estimates, truth):
    """Among the intervals that are given, which must be most."""
    given = [(low, high) for *_, low, high in estimates if not np.isnan(low + high)]
    assert len(given) > len(estimates) / 2
    return np.mean([low <= truth <= high for low, high in given])


def middle(values):
    return stats.trim_mean(values, 0.25)


@pytest.mark.parametrize(
    ("statistic", "truth", "runs"),
    [
        (inference.mean, np.mean, inference.FEWEST_FOR_MEAN),
        (inference.interquartile_mean, middle, inference.FEWEST_FOR_INTERQUARTILE_MEAN),
    ],
)
def test_an_interval_covers_with_the_fewest_runs_that_get_one(draw, statistic, truth, runs):
    estimates = [statistic([study]) for study in draw(STUDIES, runs)]
    assert coverage(estimates, truth(draw(200_000))) >= LEAST_COVERAGE
    assert np.isnan(statistic([draw(runs - 1)])[1:]).all()
    assert np.isnan(statistic([draw(100), draw(runs - 1)])[1:]).all()


@pytest.mark.parametrize(
    ("statistic", "truth"), [(inference.mean, np.mean), (inference.interquartile_mean, middle)]
)
def test_intervals_over_tasks_cover_and_those_of_scores_allow_for_the_reference(statistic, truth):
    generator, tasks = np.random.default_rng(0), [RETURNS["normal"], RETURNS["30% fail"]]
    pooled, scored = [], []
    for _ in range(100):
        ours, references = ([task(generator, 30) for task in tasks] for _ in range(2))
        pooled.append(statistic(ours))
        scores = [runs / theirs.mean() for runs, theirs in zip(ours, references, strict=True)]
        units = [inference.mean([theirs / theirs.mean()]) for theirs in references]
        scored.append(inference.with_uncertain_units(statistic, scores, units))
    everything = [task(generator, 100_000) for task in tasks]
    assert coverage(pooled, truth(np.concatenate(everything))) >= LEAST_COVERAGE
    true_scores = np.concatenate([runs / runs.mean() for runs in everything])
    assert coverage(scored, truth(true_scores)) >= LEAST_COVERAGE


def test_many_runs_get_an_interval_that_is_no_wider_than_it_must_be():
    coin = [np.repeat([0.0, 1], 200)]  # The standard error of its mean is 0.025.
    assert inference.mean(coin) == pytest.approx((0.5, 0.451, 0.549), abs=0.003)
    # For a normal sample, that of the interquartile mean is 1.093 times the mean's.
    _, low, high = inference.interquartile_mean([stats.norm.ppf(np.arange(0.5, 2500) / 2500)])
    assert high - low == pytest.approx(2 * 1.96 * 1.093 / 50, rel=0.1)


def test_runs_that_all_agree_get_no_interval_of_no_width():
    for statistic in (inference.mean, inference.interquartile_mean):
        assert np.isnan(statistic([np.zeros(50), np.ones(50)])[1:]).all()


@pytest.mark.parametrize("count", [1, 2, 3, 5, 10, 40])
def test_a_share_s_interval_covers_any_rate_of_success_agreement_or_error(count):
    ends = np.array([inference.share(k / count, count)[1:] for k in range(count + 1)])
    exact = stats.binomtest(1, count).proportion_ci()
    assert ends[1] == pytest.approx([exact.low, exact.high])
    for rate in np.linspace(0, 1, 41):
        covers = (ends[:, 0] <= rate) & (rate <= ends[:, 1])
        assert stats.binom.pmf(range(count + 1), count, rate) @ covers >= LEAST_COVERAGE
    rates = np.random.default_rng(0).beta(0.3, 0.1, (STUDIES, count)).mean(1)
    assert coverage([inference.share(rate, count) for rate in rates], 0.75) >= LEAST_COVERAGE


@pytest.mark.parametrize("runs", [2, 5, 10])
def test_the_probability_of_improvement_covers_against_itself_and_a_steady_method(draw, runs):
    steady = np.quantile(draw(10_000), 0.3)
    for theirs, truth in ((draw(200, runs), 0.5), (np.full((200, runs), steady), 0.7)):
        studies = zip(draw(200, runs), theirs, strict=True)
        estimates = [inference.probability_of_improvement([a], [b]) for a, b in studies]
        assert coverage(estimates, truth) >= LEAST_COVERAGE


@pytest.mark.parametrize(("paired", "runs"), [(False, 4), (True, 6)])
def test_two_methods_that_are_alike_are_seldom_told_apart(paired, runs):
    returns = RETURNS["30% fail"](np.random.default_rng(0), (300, 2, runs))
    chances = np.array([inference.p_value(*study, paired=paired) for study in returns])
    assert np.mean(chances >= inference.LEVEL) >= LEAST_COVERAGE
    assert np.isnan(inference.p_value(*returns[0, :, 1:], paired=paired))


@pytest.mark.parametrize("sizes", [(10, 30, 100, 300, 1000, 3000), (20, 300, 5000)])
def test_the_interval_of_a_bandit_s_ratio_covers_and_few_trials_give_none(sizes):
    generator = np.random.default_rng(0)

    def curve(gap, trials):  # The answers needed go as one over the square of the gap.
        rates = generator.binomial(trials, ndtr(-gap * np.sqrt(sizes))) / trials
        return pd.DataFrame({"error_rate": rates, "trials": trials}, index=sizes)

    intervals = [ratio_interval(curve(0.2, 400), curve(0.1, 400), 0.05) for _ in range(200)]
    assert coverage(intervals, 0.25) >= LEAST_COVERAGE
    assert np.isnan(sum(ratio_interval(curve(0.2, 5), curve(0.1, 5), 0.05)))
