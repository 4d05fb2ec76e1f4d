"""Every aggregate says what it covers, and the opening says no more than the runs show."""

import numpy as np
import pandas as pd
import pytest

from orchestrator.errors import BadInput
from orchestrator.lifecycle.submission import submit
from orchestrator.results import normalised
from orchestrator.results.frames import Results
from orchestrator.results.report import bandit, inference, tables
from orchestrator.results.report.control import REPORT, findings, results
from orchestrator.results.report.control.study import ControlStudy
from orchestrator.results.report.output import Section, render_page
from orchestrator.results.report.study import Coverage, NoData
from orchestrator.spec.reader import read_spec
from orchestrator.store.base import LocalStore
from tests.orchestrator.results.test_scores import part_of, section_of, with_finals
from tests.orchestrator.results.test_statistics import study_of as study_of_curves
from tests.support import conditions_of, drive, tiny, tiny_spec

STAND, WALK, RUN, PENDULUM = "walker-stand", "walker-walk", "walker-run", "gym:Pendulum-v1"
THREE = "conditions={true-reward: {labeller: none}, a: {}, b: {labeller: noisy}}"


def study_of(folder, tasks, finals, successes=None):
    """Of three seeds. `finals` has the finished runs' final returns, by (task, condition)."""
    study = ControlStudy(Results(tiny(folder, THREE, f"tasks={list(tasks)}", "seeds=0-2")))
    return with_finals(study, finals, successes)


def in_all_forms(name, study):
    section = section_of(study, name)
    page = render_page(REPORT, study, [section])
    csv, latex = (section.files[f"{name}.{end}"].decode() for end in ("csv", "tex"))
    return [page, csv, latex.replace(r"\\", " ")]  # A cell may have several lines.


def test_tasks_weigh_the_same_however_many_of_their_runs_have_finished(tmp_path):
    finals = {(STAND, "a"): [10] * 3, (WALK, "a"): [0], (STAND, "b"): [11], (WALK, "b"): [1]}
    study = study_of(tmp_path, [STAND, WALK], finals)
    pooled = results.final_returns(study).query("task == 'all tasks'")
    assert list(pooled["mean"]) == list(pooled.interquartile_mean.round(9)) == [5, 6]
    assert list(map(str, pooled.covers)) == ["4 of 6 runs", "2 of 6 runs"]
    assert results.improvements(study).iloc[-1].condition == "b"
    assert "5.0 (4 of 6)" in in_all_forms("final-returns", study)[0]


def test_repeating_each_of_a_task_s_runs_changes_no_aggregate():
    generator = np.random.default_rng(0)
    for _ in range(20):
        one, other = generator.normal(size=(2, 4))
        for statistic in (inference.mean, inference.interquartile_mean):
            repeated = statistic([one, other.repeat(3)]).value
            assert repeated == pytest.approx(statistic([one, other]).value)


def test_a_row_over_some_tasks_says_so_in_every_form(tmp_path):
    finals = {(task, name): [1, 2, 3] for task in (STAND, WALK) for name in ("true-reward", "a")}
    study = study_of(tmp_path, [STAND, WALK, RUN], finals)
    for name in ("final-returns", "scores", "improvement"):
        for text in in_all_forms(name, study):
            assert "2 of 3 tasks" in text and "all tasks" not in text


def test_returns_of_different_scales_are_compared_and_not_pooled(tmp_path):
    finals = {(WALK, "a"): [2], (WALK, "b"): [1], (PENDULUM, "a"): [-5], (PENDULUM, "b"): [-9]}
    study = study_of(tmp_path, [WALK, PENDULUM], finals)
    assert set(results.final_returns(study).task) == {WALK, PENDULUM}
    assert results.improvements(study).task.iloc[-1] == "all tasks"


def test_negative_returns_are_scored_from_a_random_policy_and_marked(tmp_path, monkeypatch):
    floor = normalised.mean_return(PENDULUM, conditions_of(tiny_spec())["oracle"])
    assert -16.3 * 20 < floor < -20  # Of 20 steps, each of which costs up to 16.3.
    finals = {(PENDULUM, "true-reward"): [floor / 2], (PENDULUM, "a"): [0.75 * floor]}
    study = study_of(tmp_path / "finals", [PENDULUM], finals)
    assert list(results.normalised_scores(study)["mean"]) == pytest.approx([1, 0.5])
    assert all("0 is a random policy" in text for text in in_all_forms("scores", study))

    curves = {("true-reward", 0, 0): [-100, -60, -20, -20], ("oracle", 0, 0): [-100, -90, -60, -60]}
    study = study_of_curves(tmp_path / "curves", curves)
    monkeypatch.setattr(normalised, "mean_return", lambda *_: -100)
    table = results.normalised_returns(study)
    assert list(table.normalised_return) == pytest.approx([5 / 20, 40 / 80, 22.5 / 50])
    monkeypatch.setattr(normalised, "mean_return", lambda *_: -10)
    table = results.normalised_returns(study_of_curves(tmp_path / "worse", curves))
    assert table.normalised_return.isna().all() and table.note.str.contains("not above").all()


def test_a_span_that_the_runs_have_not_finished_is_partial_and_has_no_value_of_the_paper(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("orchestrator.results.report.control.published.value", lambda *_: 0.77)
    curves = {("true-reward", 0, 0): [100] * 4, ("oracle", 0, 0): [104] * 3}
    study = study_of_curves(tmp_path, curves, states={("oracle", 0, 0): "interrupted"})
    table = results.normalised_returns(study)
    assert list(map(str, table.covers)) == ["1 run", *["1 run, partial: to step 120 of 140"] * 2]
    assert list(table.paper.notna()) == [True, False, False]
    assert all("partial: to step 120" in text for text in in_all_forms("table1", study))
    compact = section_of(study, "table1").files["table1-compact.tex"].decode()
    assert "1.04$^{a}$" in compact and "$^{a}$Partial: to step 120 of 140." in compact


def test_a_table_marks_a_partial_mean_and_says_how_many_runs_a_short_one_has(tmp_path):
    table = pd.DataFrame(
        {
            "task": WALK,
            "condition": ["true-reward", "a", "b"],
            "runs": [1200, 2000, 2000],
            "mean": 5.0,
            "standard_error": 1.0,
            "covers": [
                Coverage(1200, 2000, "run"),
                Coverage(2000, 2000, "run", ("to step 1 of 2",)),
                Coverage(2000, 2000, "run"),
            ],
        }
    )
    study = study_of(tmp_path, [WALK], {})
    part = part_of(study, "final-returns")
    ((_, *cells),) = tables.compactly(part, table, study).rows
    counts = [(text.removeprefix("5.0 ± 1.0 "), mark) for text, mark in cells]
    assert counts == [("(1,200 of 2,000)", ""), ("(2,000)", "a"), ("(2,000)", "")]
    assert " (" not in tables.compactly(part, table[1:], study).latex()


def test_each_footnote_has_a_mark_of_its_own(tmp_path):
    finals = {(STAND, "true-reward"): [0], (STAND, "a"): [1], (WALK, "a"): [1]}
    compact = section_of(study_of(tmp_path, [STAND, WALK], finals), "scores").compact
    said = {mark: note for note, mark in compact.notes.items()}
    on_stand, on_walk = (said[row[2][1]] for row in compact.rows)
    assert "not above zero" in on_stand and on_walk == "No task-reward run has finished."


def test_a_note_that_quotes_an_error_holds_no_secret_and_no_path(tmp_path, monkeypatch):
    def refuse(*_):
        raise BadInput("opensesame is refused by /home/ann/tasks/arm.py")

    monkeypatch.setenv("TASK_API_KEY", "opensesame")
    monkeypatch.setattr(normalised, "mean_return", refuse)
    study = study_of(tmp_path, [PENDULUM], {(PENDULUM, "true-reward"): [-5], (PENDULUM, "a"): [-9]})
    section = section_of(study, "scores")
    with pytest.raises(NoData, match="opensesame") as missing:
        section_of(study, "score-intervals")
    left_out = Section(part_of(study, "score-intervals"), note=str(missing.value))
    page = render_page(REPORT, study, [section, left_out])
    assert "“Normalised scores, drawn” is not shown" in page
    for text in (page, *(data.decode() for data in section.files.values())):
        assert "[hidden] is refused by [hidden]/arm.py" in text
        assert "opensesame" not in text and "/ann/" not in text


@pytest.mark.parametrize(
    ("second", "said"),
    [
        # Two of the 70 ways to split eight runs put the best four together.
        ([0, 1, 2, 3], "Chance is unlikely to explain it (p = 0.029 in"),
        ([0, 100, 200, 0], "These runs cannot tell the two apart"),
        ([0, 1, 2], "So few runs cannot tell"),
        ([1], "So few runs cannot tell"),
    ],
)
def test_the_opening_says_which_did_best_by_how_much_and_how_surely(tmp_path, second, said):
    finals = {(WALK, "true-reward"): [500], (WALK, "a"): second, (WALK, "b"): [100, 100, 100, 104]}
    ((text,),) = (
        each.paragraphs for each in findings.of_results(study_of(tmp_path, [WALK], finals))
    )
    assert text.startswith("b did best, with a final return of 101.0 (4 runs, standard error 1.0).")
    assert said in text and "true-reward reached 500.0 (1 of 3 runs)" in text


def test_a_tie_is_a_win_for_neither(tmp_path):
    finals = {(STAND, "a"): [7], (STAND, "b"): [8], (WALK, "a"): [1], (WALK, "b"): [2]}
    study = study_of(tmp_path, [STAND, WALK], finals, {(STAND, "a"): [0], (STAND, "b"): [0]})
    (overall,), (tied,), _ = (each.paragraphs for each in findings.of_results(study))
    assert overall == "b did best on 1 of the 2 tasks. There is a tie on 1 of the 2 tasks."
    assert tied.startswith("There is a tie between a and b, at a final success rate of 0%.")


def bandit_study(folder, *changes):
    experiment = submit(LocalStore(folder), read_spec("bandit", changes=changes))
    drive(experiment)
    return bandit.REPORT.study(Results(experiment))


def test_a_bandit_condition_without_results_is_said_to_have_none(tmp_path):
    study = bandit_study(tmp_path, "seeds=[0]", "bandit={trials: 3, n: [30]}")
    del study.outcomes["preference"]
    with pytest.raises(NoData, match=r"^preference has no result yet$"):
        study.matches_table()
    assert next(iter(bandit.REPORT.findings(study))).paragraphs == ["preference has no result yet."]
