"""The report's numbers, against worked values."""

import numpy as np
import pandas as pd
import pytest

from orchestrator.results.frames import Results
from orchestrator.results.normalised import normalised, reference
from orchestrator.results.report import inference
from orchestrator.results.report.bandit.study import answers_needed
from orchestrator.results.report.control import REPORT, findings, results
from orchestrator.results.report.control.findings import Gap
from orchestrator.results.report.control.study import ControlStudy
from tests.support import tiny, tiny_spec

BOTH = "conditions={true-reward: {labeller: none}, oracle: {}, noisy: {labeller: noisy}}"
STEPS = [40, 80, 120, 140]  # Rounds open at 40 and at 80.


def study_of(folder, curves, *changes, states=None):
    """`curves` has returns by (condition, replicate, seed)."""
    study = ControlStudy(Results(tiny(folder, BOTH, *changes)))
    run = ["task", "condition", "replicate", "seed"]
    rows = [
        ("cartpole-swingup", *key, step, value)
        for key, values in curves.items()
        for step, value in zip(STEPS, values, strict=False)
    ]
    returns = pd.DataFrame(rows, columns=[*run, "step", "true_return"])
    runs = (
        returns[run].drop_duplicates().assign(state=[(states or {}).get(k, "done") for k in curves])
    )
    returns["normalised_return"] = normalised(study.spec, runs, returns)
    study.results.runs = runs.assign(steps=140, final_return=np.nan, final_success=np.nan)
    study.results.runs["digest"] = runs.index
    study.results.returns = returns.assign(success=np.nan)
    return study


def test_normalised_return_equals_worked_values(tmp_path):
    curves = {
        ("true-reward", 0, 0): [0, 100, 300, 400],
        ("true-reward", 0, 1): [0, 300, 500, 600],  # The means are 0, 200, 400 and 500.
        ("oracle", 0, 0): [7, 100, 600, 250],  # Left out, 0.5, 1.5 and 0.5.
        ("oracle", 0, 1): [7, 50, 100, 375],  # Left out, 0.25, 0.25 and 0.75.
    }
    table = results.normalised_returns(study_of(tmp_path, curves))
    assert list(table.span) == ["up to the last round", "after the last round", "overall"]
    assert list(table.normalised_return) == pytest.approx([0.375, 0.75, (2.5 + 1.25) / 6])
    assert list(table.standard_error) == pytest.approx([0.125, 0.25, (2.5 - 1.25) / 6])
    assert table.paper.isna().all()


def test_a_mean_rests_on_the_same_runs_at_every_step(tmp_path):
    curves = {
        ("true-reward", 0, 0): [100] * 4,
        ("true-reward", 0, 1): [900] * 2,
        ("oracle", 0, 0): [50] * 4,
        ("oracle", 0, 1): [70] * 3,
        ("oracle", 0, 2): [0],
    }
    states = dict.fromkeys(list(curves)[1:], "running") | {("oracle", 0, 2): "failed"}
    overall = results.normalised_returns(study_of(tmp_path, curves, states=states)).iloc[-1]
    assert (overall.to_step, overall.runs, overall.normalised_return) == pytest.approx(
        (120, 2, 0.6)
    )


def test_seeds_that_share_stages_count_as_one_replicate(tmp_path):
    curves = {("true-reward", 0, 0): [100] * 4}
    curves |= {("oracle", r, s): [40 + 20 * r + 10 * s] * 4 for r in (0, 1) for s in (0, 1)}
    study = study_of(tmp_path, curves, "share_start=true", "replicates=2")
    overall = results.normalised_returns(study).iloc[-1]
    assert (overall.replicates, overall.standard_error) == (2, pytest.approx(0.1))


def test_a_swept_condition_is_held_against_the_task_reward_run_most_like_it():
    spec = tiny_spec("sweep={labeller: [none, oracle], sac.width: [8, 16]}")
    assert reference(spec, spec.tasks[0], "oracle_sac.width-16") == "true-reward_sac.width-16"


def test_the_policies_part_where_the_gap_opens_for_good(tmp_path):
    curves = {("oracle", 0, seed): [10, 100 + seed, 500 + seed, 500] for seed in range(4)}
    curves |= {("noisy", 0, seed): [10, 102 - seed, 300 + seed, 300] for seed in range(4)}
    said = findings.compare_with_oracle(study_of(tmp_path, curves), "cartpole-swingup", "noisy")
    assert "part from round 2 (step 80)" in said and "200.0 below" in said
    above, below, neither = Gap(2, 0.01), Gap(-2, 0.01), Gap(1, 0.2)
    assert findings.parting_round({1: below, 2: above, 3: neither, 4: above, 5: above}) == 4
    assert findings.parting_round({1: above, 3: below}) == 3
    assert findings.parting_round({1: above, 2: neither}) is None


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert inference.interquartile_mean([np.array([1, 2, 3, 4]), np.r_[5, 6, 7, 900]]).value == 4.5


def test_the_probability_of_improvement_is_mann_and_whitney_s_over_the_tasks():
    ours, theirs = [np.r_[1, 2, 3], np.r_[5, 6]], [np.r_[2, 2], np.r_[0, 1, 4]]
    value, low, high = inference.probability_of_improvement(ours, theirs)
    assert low < 0.5 < value == (3 / 6 + 1) / 2 < high


@pytest.mark.parametrize("runs", [3, 30])
def test_a_curve_shows_each_run_until_there_are_enough_for_a_band(tmp_path, runs):
    returns = {("oracle", 0, seed): [seed] * 4 for seed in range(runs)}
    plot = REPORT.overview(study_of(tmp_path, returns))
    (drawn,) = plot.figure().axes[0].collections
    heights = [sorted(set(path.vertices[:, 1])) for path in drawn.get_paths()]
    if runs == 3:
        assert heights == [[0], [1], [2]] and plot.points.low.isna().all()
    else:  # Student's interval is from 11.2 to 17.8.
        ((low, high),) = heights
        assert 10 < low < 11.2 and 17.8 < high < 19


def test_every_point_of_a_curve_has_all_the_runs_wherever_their_episodes_end(tmp_path):
    study = study_of(tmp_path, {("oracle", 0, 0): [10] * 4, ("oracle", 0, 1): [30] * 4})
    study.results.returns["step"] = [5, 10, 60, 100, 30, 45, 55, 100]
    points = REPORT.overview(study).points
    assert list(points.runs) == [2, 2] and list(points["mean"]) == [20, 20]


def test_the_answers_needed_are_interpolated_in_the_normal_quantile():
    # The rates are the normal tails at 1 and at 3, so the tail at 2 is at sqrt(n) = 20.
    curve = pd.DataFrame({"error_rate": [0.158655, 0.00135], "trials": 10_000}, index=[100, 900])
    assert answers_needed(curve, delta=0.02275) == pytest.approx(400, abs=0.1)
    assert np.isnan(answers_needed(curve, delta=0.5))
    assert np.isnan(answers_needed(curve, delta=0.001))
