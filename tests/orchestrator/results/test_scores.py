"""B-Pref's normalised scores and the final success rates, against worked values."""

import numpy as np
import pandas as pd
import pytest

from orchestrator.results.frames import Results
from orchestrator.results.report.control import REPORT, labels_and_votes, results
from orchestrator.results.report.control.study import ControlStudy
from orchestrator.results.report.figures import look, places
from orchestrator.results.report.output import render_page, render_section
from orchestrator.results.report.study import NoData
from tests.support import tiny

BOTH = "conditions={true-reward: {labeller: none}, oracle: {}}"
POLE, WALKER = "cartpole-swingup", "walker-walk"
RETURNS = {(POLE, "true-reward"): [100, 300], (POLE, "oracle"): [0, 100, 140, 400]}


def study_of(folder, returns, successes=None, conditions=BOTH):
    """`returns` and `successes` have each seed's final value, by (task, condition)."""
    tasks = ", ".join(dict.fromkeys(task for task, _ in returns))
    study = ControlStudy(Results(tiny(folder, conditions, f"tasks=[{tasks}]")))
    return with_finals(study, returns, successes)


def with_finals(study, returns, successes=None):
    """The study, as if its finished runs were these."""
    rows = [
        (*key, 0, seed, value, (successes or {}).get(key, [np.nan] * len(values))[seed])
        for key, values in returns.items()
        for seed, value in enumerate(values)
    ]
    columns = ["task", "condition", "replicate", "seed", "final_return", "final_success"]
    runs = pd.DataFrame(rows, columns=columns)
    study.results.runs = runs.assign(state="done", steps=140, digest=runs.index.map(str))
    return study


def part_of(study, name):
    return next(part for part in REPORT.parts(study) if part.name == name)


def section_of(study, name):
    return render_section(part_of(study, name), study)


def scores_of(*arguments, **options):
    table = results.normalised_scores(study_of(*arguments, **options))
    return table.set_index(["task", "condition"])


def test_a_score_is_the_final_return_over_the_task_reward_runs_mean(tmp_path):
    table = scores_of(tmp_path, RETURNS)
    row = table.loc[POLE, "oracle"]  # The scores are 0, 0.5, 0.7 and 2.
    assert (row.measure, row.runs, row.reference) == ("return", 4, 200)
    assert (row["mean"], row.interquartile_mean) == pytest.approx((0.8, 0.6))
    assert table.loc[POLE, "true-reward"]["mean"] == 1
    assert table[["mean_low", "mean_high", "low", "high"]].isna().all(axis=None)
    assert len(table) == 2


def test_each_task_is_scored_by_its_own_measure_and_weighs_the_same(tmp_path):
    returns = RETURNS | {(WALKER, "true-reward"): [5, 5], (WALKER, "oracle"): [50, 50]}
    successes = {(WALKER, "true-reward"): [0.6, 1], (WALKER, "oracle"): [0.2, 0.6]}
    table = scores_of(tmp_path, returns, successes).xs("oracle", level="condition")
    assert list(table.measure) == ["return", "success rate", ""]
    assert list(table["mean"]) == pytest.approx([0.8, 0.5, 0.65])
    # In eighths of the weight, the scores are 0, 0.25, 0.25, 0.5, 0.7, 0.75, 0.75 and 2.
    assert table.interquartile_mean["all tasks"] == pytest.approx((0.25 + 0.5 + 0.7 + 0.75) / 4)


def test_returns_are_scored_if_some_runs_have_no_success_rate(tmp_path):
    table = scores_of(tmp_path, RETURNS, {(POLE, "oracle"): [1, 1, 1, 1]})
    assert list(table["mean"]) == pytest.approx([1, 0.8])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("reference", "why"),
    [([0, 0], "not above zero"), ([-9, 1], "not above random"), ([], "no task")],
)
def test_a_task_without_a_usable_reference_gets_a_reason_and_no_score(tmp_path, reference, why):
    unusable = {(WALKER, "true-reward"): reference, (WALKER, "oracle"): [3, 4]}
    assert why in scores_of(tmp_path / "alone", unusable).note.iloc[-1]
    study = study_of(tmp_path / "beside", RETURNS | unusable)
    table = results.normalised_scores(study).query("condition == 'oracle'")
    assert list(table.task) == [POLE, WALKER] and why in table.note.iloc[1]
    assert list(table["mean"]) == pytest.approx([0.8, np.nan], nan_ok=True)
    assert len(results.score_intervals(study).figure().axes) == 2


def test_without_a_task_reward_condition_it_says_how_to_add_one(tmp_path):
    with pytest.raises(NoData, match=r"labeller: none.*--extend"):
        scores_of(tmp_path, {(POLE, "oracle"): [1, 2]}, conditions="labeller=oracle")


def test_scores_are_shown_to_two_decimals_and_returns_to_one(tmp_path):
    study = study_of(tmp_path, RETURNS)
    for name, cell in (("scores", ">0.80 ± 0.43<"), ("final-returns", ">160.0 ± 85.2<")):
        assert cell in render_page(REPORT, study, [section_of(study, name)])


def test_the_final_success_table_has_only_the_tasks_that_report_it(tmp_path):
    returns = RETURNS | {(WALKER, "oracle"): [50, 50]}
    study = study_of(tmp_path, returns, {(WALKER, "oracle"): [0.2, 0.6]})
    (row,) = results.final_success(study).itertuples(index=False)
    assert row[:3] == (WALKER, "oracle", 2) and row[3:5] == pytest.approx((0.4, 0.2))
    assert row.low < 0.01 and row.high > 0.95


def test_scores_have_intervals_once_the_reference_has_one(tmp_path):
    ours = list(range(90, 120))
    for count in (29, 30):
        returns = {(POLE, "true-reward"): [100, 300] * 15, (POLE, "oracle"): ours}
        del returns[POLE, "true-reward"][count:]
        row = scores_of(tmp_path / str(count), returns).loc[POLE, "oracle"]
        # The reference's standard error is 19, which is ten times ours.
        assert (row.mean_low < 104.5 / 230 and row.high > 104.5 / 170) == (count == 30)


def test_the_matching_of_two_hundred_rounds_is_drawn_five_rounds_to_a_point(tmp_path):
    study, rounds = study_of(tmp_path, RETURNS), np.arange(1, 201)
    pairs = {"task": POLE, "condition": "oracle", "round": rounds}
    pairs |= {"oracle_label": 1.0, "matches_oracle": rounds % 5 > 0}
    study.pairs_to_match = {(POLE, "oracle"): pd.DataFrame(pairs)}
    (line,) = labels_and_votes.matching(study).figure().axes[0].lines
    assert line.get_xydata().tolist() == [[last, 0.8] for last in range(5, 201, 5)]


def test_a_teacher_keeps_its_colour_at_both_of_b_pref_s_budgets():
    found = places(["none", *"abcdef", *"fedcba"])
    assert [look(p)["color"] for p in found[1:7]] == [look(p)["color"] for p in found[:6:-1]]
    assert len({(look(p)["color"], look(p)["linestyle"]) for p in found}) == 13
    assert places(["a", "a", "b"]) == [0, 1, 2] and places(["a"] * 9) == list(range(9))
